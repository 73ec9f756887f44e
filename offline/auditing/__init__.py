"""The parts of ``audit``."""
