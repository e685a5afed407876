"""What all dialects share in writing a request."""
