"""Permissions, hooks and trust."""
