"""Checkpoints of a workspace, kept in a git repository of our own."""
