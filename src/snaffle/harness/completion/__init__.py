"""Whether the work is done, and what to say if it is not."""
