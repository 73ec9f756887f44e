"""The correction of a model, and the scorer that applies it."""
