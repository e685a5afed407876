"""How events and states are stored as text."""
