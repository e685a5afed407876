"""What a service decides: what the index says, what mail does, and what a watcher is told."""
