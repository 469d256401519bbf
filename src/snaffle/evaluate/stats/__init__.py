"""Scores, their intervals, and tests of a difference. Pure functions of numbers."""
