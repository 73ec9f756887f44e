"""Each figure, once, for the audit, the search and the monitor alike."""
