"""A provider on loopback that sends ready-made bytes, so that its cost stays out."""
