"""What weighted rows are worth."""

LARGEST_VALUE = 1e100
"""The largest score or weight, so that sums of squares cannot overflow."""


def effective_size(total_weight: float, total_squared_weight: float) -> float:
    """Return Kish's effective sample size, which is the number of rows when their weights are equal."""
    return float(total_weight**2 / total_squared_weight) if total_squared_weight > 0 else 0.0
