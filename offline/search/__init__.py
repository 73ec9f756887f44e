"""The search for fairer post-processings of a model."""
