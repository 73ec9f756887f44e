"""Scores that are premiums: what each group pays, and who pays more or less after a change."""

import numpy as np
from msgspec.structs import replace

from evenscore.core.arrays import Vector
from evenscore.core.data.groups import Groups
from evenscore.core.data.schema import Favorable
from evenscore.core.errors import InputError
from evenscore.core.metrics.intervals import Estimate
from evenscore.offline.checks.accuracy import Accuracy
from evenscore.offline.checks.business import named_weights
from evenscore.offline.checks.estimates import Statistic, mean_of
from evenscore.offline.measure.results import NOTICEABLE, BiasReport, GroupPrice, PriceChange


def are_prices(accuracy: Accuracy, favorable: Favorable) -> bool:
    """Say whether scores that have no cut-off are premiums, by their loss or their exposures."""
    return favorable == "low" and accuracy.deviance is not None


def with_prices(
    bias: BiasReport,
    scores: Vector,
    groups: Groups,
    *,
    labels: Vector | None = None,
    exposures: Vector | None = None,
    original: Vector | None = None,
) -> BiasReport:
    """Add what each group pays. A score is a rate, and a label is a total for the exposure."""
    for each in scores, scores if original is None else original:
        if np.nanmin(each) <= 0:
            raise InputError(f"A premium must be above 0, and one score is {np.nanmin(each):g}. Give prices.")
    if bias.unknown_outcomes and bias.unknown_outcomes.treatment == "withheld":
        labels = None
    scored, level = ~np.isnan(scores), bias.level
    time = scored * (1.0 if exposures is None else exposures)
    scores, original = np.nan_to_num(scores), None if original is None else np.nan_to_num(original, nan=1)
    named = named_weights(groups, bias)

    def premium(values: Vector, name: str) -> Statistic:
        return mean_of(values, named[name][0] * time, groups.people)

    def ratio(values: Vector, name: str) -> Statistic | None:
        reference = named[name][1]
        return premium(values, name) / premium(values, reference) if reference else None

    def claims_ratio(weights: Vector) -> Estimate | None:
        if labels is None or not (known := weights * scored * ~np.isnan(labels)).any():
            return None
        claims = Statistic.sum_of(known * np.nan_to_num(labels), groups.people)
        return (claims / Statistic.sum_of(known * time * scores)).estimate(level)

    def change(name: str, weights: Vector) -> PriceChange | None:
        if original is None:
            return None
        before, old_ratio, changes = premium(original, name), ratio(original, name), scores / original - 1
        ends = np.quantile(changes, [0.05, 0.95], weights=weights.clip(0), method="inverted_cdf")
        return PriceChange(
            original_premium=before.value,
            original_ratio=old_ratio.value if old_ratio else None,
            total=((premium(scores, name) - before) / before).estimate(level),
            pay_more=float(np.average(changes > NOTICEABLE, weights=weights).clip(0, 1)),
            pay_less=float(np.average(changes < -NOTICEABLE, weights=weights).clip(0, 1)),
            lowest=float(ends[0]),
            highest=float(ends[1]),
        )

    prices = tuple(
        GroupPrice(
            name=name,
            reference=reference,
            premium=premium(scores, name).value,
            ratio=own.estimate(level) if (own := ratio(scores, name)) else None,
            claims_ratio=claims_ratio(weights),
            change=change(name, weights * scored),
        )
        for name, (weights, reference) in named.items()
    )
    return replace(bias, threshold=None, prices=prices)
