"""What is copied into tasks, and runs in their sandboxes."""
