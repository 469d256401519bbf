"""Tasks, trials, engines, statistics and reports."""
