"""The items that the model sees, and the JSON that they are kept as."""
