"""Runbooks and practices as parts of the kernel."""
