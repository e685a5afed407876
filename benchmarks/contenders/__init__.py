"""What each library does in one round. A module imports only its own library."""
