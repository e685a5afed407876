"""Describes the host's functions to the model, and turns what they return into results."""
