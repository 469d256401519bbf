"""What the model is given, and keeping it inside the window."""
