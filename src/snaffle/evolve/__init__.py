"""Campaigns that improve a harness on a set of tasks, and the library of what they made."""
