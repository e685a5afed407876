"""Carries out what the engine decides. Start reading at `loop`."""
