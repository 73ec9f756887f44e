"""The steps of ``audit``, and its result."""
