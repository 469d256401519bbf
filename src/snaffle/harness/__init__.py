"""The five replaceable modules, and the harness files that name their mechanisms."""
