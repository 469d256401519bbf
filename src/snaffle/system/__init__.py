"""Processes, files, checkpoints and the sandbox: all contact with the operating system."""
