"""The places where scored rows go."""
