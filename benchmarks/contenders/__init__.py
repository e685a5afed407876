"""What each library does in one round. Each function runs in a process of its own."""
