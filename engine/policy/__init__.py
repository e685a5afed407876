"""The rules that `decide` applies."""
