"""Checks that today's code opens what an earlier release stored."""
