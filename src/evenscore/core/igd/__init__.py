"""Individual and group debiasing (IGD) as a bundle stores and runs it."""
