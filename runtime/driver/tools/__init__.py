"""Runs tools: each in a task, and a plain function also in a thread."""
