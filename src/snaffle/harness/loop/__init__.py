"""What happens next: call the model, nudge, break a cycle, start again, stop."""
