"""The clients, which carry the host's requests and responses."""
