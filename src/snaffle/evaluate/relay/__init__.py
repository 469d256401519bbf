"""Stands between a sandbox and the model: holds the key, counts tokens and keeps to the cap."""
