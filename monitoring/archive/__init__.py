"""Copying a topic of score events into a decision log."""
