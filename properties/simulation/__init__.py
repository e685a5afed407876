"""Deterministic simulation: the real driver, under a mock clock, against a schedule of faults."""
