"""Watch a stream of scores for bias and drift."""
