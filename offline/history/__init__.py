"""Reports on a decision log, period by period, with the groups and outcomes that arrived later."""
