"""The guard on the host's tools."""
