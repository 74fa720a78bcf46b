"""Trees in which the draws are built into the thresholds."""
