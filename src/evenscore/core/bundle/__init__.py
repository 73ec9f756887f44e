"""The stored form of a corrected model."""
