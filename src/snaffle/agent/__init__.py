"""Assembles one agent from settings, and holds the kernel that no harness can change."""
