"""A process's logs, traces and probes. No log or trace holds a feature value or a group."""
