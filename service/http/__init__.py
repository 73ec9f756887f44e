"""The HTTP door to a deployment."""
