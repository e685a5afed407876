"""Keeps a history within the model's context window."""
