"""Tool pairing."""
