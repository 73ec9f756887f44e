"""Writing a corrected model in another tool's format."""
