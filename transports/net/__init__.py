"""Connections to a server: TCP, a proxy's tunnel and TLS."""
