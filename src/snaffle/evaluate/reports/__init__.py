"""Scores of a run, as data, text and HTML."""
