"""The store that keeps each session as a file of JSON lines."""
