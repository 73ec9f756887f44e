"""The stored form of scores on their way to a monitor."""
