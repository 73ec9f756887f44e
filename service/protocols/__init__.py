"""Wire formats: bytes to a batch, and an answer to bytes."""
