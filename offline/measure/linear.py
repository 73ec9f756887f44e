"""The linear estimate of a comparison, from a tally."""

import msgspec

from evenscore.core.data.groups import Comparison, group_columns
from evenscore.core.data.schema import Favorable
from evenscore.core.metrics.linear import LinearBias, linear_bias
from evenscore.offline.measure.tally import Distributions, Tally

_SUMMED = ("w1", "positive", "negative", "net", "low", "high", "noise", "rank_w1")


def linear_estimate(
    counted: Tally,
    comparison: Comparison,
    favorable: Favorable,
    approval_rate: float,
    level: float,
    tests: int = 1,
) -> LinearBias | None:
    """Return None for known groups, or if the probabilities say too little in any segment.

    As for the weighted estimate, W1 is summed over the segments, and approvals describe all rows.
    """
    if comparison.attribute not in counted.overall.mixtures:
        return None
    first = group_columns(counted.attributes, comparison.attribute).start

    def estimate(part: Distributions) -> LinearBias | None:
        mixtures = part.mixtures[comparison.attribute]
        return linear_bias(
            part.support,
            mixtures.mass,
            mixtures.regression,
            comparison.reference_column - first,
            comparison.group_column - first,
            everyone=part.everyone,
            favorable=favorable,
            approval_rate=approval_rate,
            min_group_size=counted.min_group_size,
            level=level,
            comparisons=tests,
        )

    overall = estimate(counted.overall)
    if overall is None or not counted.segments:
        return overall
    parts = [(weight, estimate(part)) for (_, weight), part in counted.segments.items()]
    if not all(part for _, part in parts):
        return None
    sums = {name: sum(weight * getattr(part, name) for weight, part in parts) for name in _SUMMED}
    return msgspec.structs.replace(overall, **sums)
