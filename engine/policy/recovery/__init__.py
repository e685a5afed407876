"""What is done when an attempt fails: a retry, a mending, a search, or another provider."""
