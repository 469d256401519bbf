"""The local engine: trials under bubblewrap, with no Docker."""
