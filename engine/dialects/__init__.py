"""What differs between providers' APIs."""
