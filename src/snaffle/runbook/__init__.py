"""Runbooks and practices."""
