"""Process logs and traces. Neither holds a feature value or a group."""
