"""From users' arguments to checked rows, labels, groups and a split."""
