"""Calling a model behind someone else's endpoint."""
