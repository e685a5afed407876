"""Programs on other frameworks: what the clients add to a request, and a soak of kills."""
