"""An agent harness that finishes terminal work on any model."""
