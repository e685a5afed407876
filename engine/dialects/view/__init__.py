"""What all dialects share in reading their items as typed messages, and in writing them back."""
