"""Making tasks from a repository or with a model, checking them, and splitting them."""
