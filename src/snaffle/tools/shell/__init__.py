"""Commands, background jobs and terminals."""
