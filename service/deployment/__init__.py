"""A loaded bundle, with its upstream, canaries and outputs."""
