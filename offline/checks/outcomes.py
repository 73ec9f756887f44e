"""Checking what the scores do on the rows: their calibration, the share approved and the declared target."""

from collections.abc import Collection, Iterator

import numpy as np
from msgspec.structs import replace

from evenscore.core.arrays import Vector
from evenscore.core.data.groups import comparison_name
from evenscore.core.errors import listing
from evenscore.core.metrics.calibration import calibration_change, reliability
from evenscore.core.metrics.intervals import deviations
from evenscore.offline.checks.results import (
    TARGET,
    BusinessCost,
    CalibrationChange,
    Check,
    GroupCalibration,
)
from evenscore.offline.checks.rows import ScoredRows
from evenscore.offline.measure.results import BiasReport, GroupBias
from evenscore.offline.search.selection import Target

_APPROVAL_SLACK = 0.01
_WITHIN_NOISE = {True: "Sampling noise could explain the miss.", False: "That is beyond sampling noise."}


def measure_calibration(scored: ScoredRows) -> CalibrationChange | None:
    """Compare scores with outcomes, if any are known on the scores' scale."""
    sample, labels = scored.sample, scored.sample.labels
    weights = sample.groups.sample_weights
    if labels is None or not sample.has_label_loss or not weights[~np.isnan(labels)].any():
        return None

    def change(weights: Vector, tests: int) -> CalibrationChange:
        before, after = (reliability(scores, labels, weights) for scores in (sample.scores, scored.scores))
        error = calibration_change(sample.scores, scored.scores, labels, weights)[1]
        noise = deviations(scored.level, tests) * error
        return CalibrationChange(before=before, after=after, noise=noise, groups=())

    known = ~np.isnan(labels)
    labelled = {name: own for name, own in scored.groups.items() if own[known].any()}

    def within(name: str, weights: Vector) -> GroupCalibration:
        own = change(weights, len(labelled))
        residuals = np.array([sample.scores - labels, scored.scores - labels])[:, known]
        offsets = np.average(residuals, axis=1, weights=weights[known]).tolist()
        return GroupCalibration(
            name=name,
            before=own.before.error,
            after=own.after.error,
            worse=own.worse,
            offset_before=offsets[0],
            offset_after=offsets[1],
        )

    return replace(change(weights, 1), groups=tuple(within(*group) for group in labelled.items()))


def check_calibration(calibration: CalibrationChange | None) -> Check:
    name = "Calibration"
    if calibration is None:
        return Check(name=name, passed=None, detail="It needs outcomes, and a score on their scale.")
    after, detail = (
        calibration.after,
        "Over all rows, the scores match the outcomes as well as before, within noise.",
    )
    if calibration.worse:
        score, outcome = max(zip(after.scores, after.outcomes, strict=True), key=lambda pair: np.ptp(pair))
        detail = (
            f"A tenth of the rows score {score:.3g} on average, and their mean outcome is {outcome:.3g}. "
            "To hold it, fit with --keep-calibration."
        )
    return Check(
        name=name,
        passed=not calibration.worse,
        detail=detail,
        measure="mean distance from score to outcome",
        original=calibration.before.error,
        corrected=after.error,
    )


def check_share_approved(business: BusinessCost) -> Check:
    name = "Share approved"
    if "as served" not in business.scenarios:
        return Check(name=name, passed=None, detail="There is no threshold.")
    approved = business.scenarios["as served"][0].approved
    before, after, difference = approved.before.value, approved.after.value, approved.difference
    passed = difference.low <= _APPROVAL_SLACK and difference.high >= -_APPROVAL_SLACK
    return Check(
        name=name,
        passed=passed,
        detail="It is within one point of the original's, allowing for noise."
        if passed
        else f"It goes from {before:.1%} to {after:.1%}. To hold it, fit with --approval-rate {before:.3g}.",
        measure="at each model's threshold",
        form="share",
        original=before,
        corrected=after,
    )


def check_target(
    scored: ScoredRows,
    before: BiasReport,
    after: BiasReport,
    target: Target | None,
    searched: Collection[str],
) -> Check:
    """Hold the figures to the target as declared, with no allowance for noise, in the ``searched`` groups.

    It does not pass unless every one of them can be measured.
    """
    name = TARGET
    old, new = ([each for each in report.measured if _name(each) in searched] for report in (before, after))
    if target is None or not new:
        return Check(name=name, passed=None, detail="These rows cannot be measured as the search's were.")
    if not (parts := list(_limits(scored, old, new, target))):
        return Check(name=name, passed=None, detail="No limit was declared, and the model is unchanged.")
    shown = [part for part in parts if not part.passed] or parts
    detail = " ".join(part.detail for part in shown)
    if any(each.from_probabilities for each in new):
        detail += " The target applies to the weighted estimate."
    check = replace(shown[0], name=name, detail=detail, parts=tuple(parts) if len(parts) > 1 else ())
    if unmeasured := [each for each in searched if each not in map(_name, new)]:
        detail += f" The target also covers {listing(unmeasured, most=4)}, which these rows cannot measure."
        return replace(check, passed=None if check.passed else False, detail=detail)
    return check


def _limits(
    scored: ScoredRows, old: list[GroupBias], new: list[GroupBias], target: Target
) -> Iterator[Check]:
    was, worst = max(each.w1 for each in old), max(new, key=lambda each: each.w1)
    bias = Check(name="Bias", passed=None, detail="", measure="largest W1", original=was, corrected=worst.w1)
    if np.isfinite(limit := target.bias_limit(was)):
        found = f"{_name(worst)!r} has W1 {worst.w1:.3g}"
        yield _judged(bias, worst.w1 <= limit, found, f"at most {limit:.3g}", within_noise=worst.low <= limit)
    if (floor := target.min_impact_ratio) is not None:
        lowest = min(new, key=lambda each: each.threshold_impact_ratio or 0)
        ratio, error = lowest.threshold_impact_ratio or 0.0, lowest.threshold_impact_error or 0.0
        check = replace(bias, name="Impact ratio", measure="lowest impact ratio, at the threshold")
        check = replace(check, original=old[new.index(lowest)].threshold_impact_ratio, corrected=ratio)
        found, near = (
            f"{_name(lowest)!r} has an impact ratio of {ratio:.3f}",
            ratio + deviations(scored.level) * error,
        )
        yield _judged(check, ratio >= floor, found, f"at least {floor:g}", within_noise=near >= floor)
    if target.max_loss_increase is not None:
        yield _loss(scored, target.max_loss_increase)
    if not target.limits_bias and not np.array_equal(scored.scores, scored.sample.scores):
        found = f"The largest W1 is {worst.w1:.3g}"
        yield _judged(bias, worst.w1 < was, found, "less than the original's", within_noise=worst.low < was)


def _loss(scored: ScoredRows, most: float) -> Check:
    sample = scored.sample
    original, corrected = sample.loss(sample.scores), sample.loss(scored.scores)
    weights, rises = sample.targets[1], sample.row_losses(scored.scores) - sample.row_losses(sample.scores)
    noise = deviations(scored.level) * np.linalg.norm(weights * (rises - weights @ rises))
    check = Check(
        name="Loss", passed=None, detail="", measure=sample.loss_name, original=original, corrected=corrected
    )
    found, limit = f"The loss changes by {corrected / (original or 1) - 1:+.1%}", (1 + most) * original
    return _judged(
        check, corrected <= limit, found, f"at most {most:+.1%}", within_noise=corrected - noise <= limit
    )


def _judged(check: Check, met: bool, found: str, wanted: str, *, within_noise: bool) -> Check:
    detail = f"{found}, which {'meets' if met else 'misses'} the target of {wanted}."
    return replace(
        check, passed=bool(met), detail=detail if met else f"{detail} {_WITHIN_NOISE[bool(within_noise)]}"
    )


def _name(bias: GroupBias) -> str:
    return comparison_name(bias.attribute, bias.group)
