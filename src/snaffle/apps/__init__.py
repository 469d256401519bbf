"""Ways in. They send commands and show events, and hold no agent logic."""
