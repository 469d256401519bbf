"""Messages, commands, events, the log, settings, budgets and errors."""
