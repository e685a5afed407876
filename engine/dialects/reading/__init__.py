"""What all dialects share in reading a response."""
