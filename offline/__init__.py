"""Audit a model, search for a fairer one, and report on both."""
