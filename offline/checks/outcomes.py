"""Checking what the scores do on the rows: calibration, the shares approved, harm, and the target."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from evenscore.core.arrays import Vector
from evenscore.core.data.groups import Groups, standard_error
from evenscore.core.errors import listing
from evenscore.core.metrics.decisions import decide
from evenscore.core.metrics.intervals import around, deviations
from evenscore.core.metrics.performance import calibration_change, reliability, tenths
from evenscore.offline.checks.business import group_weights
from evenscore.offline.checks.estimates import Statistic
from evenscore.offline.checks.results import TARGET, CalibrationChange, Check, GroupCalibration, Imputed
from evenscore.offline.checks.rows import ScoredRows
from evenscore.offline.checks.unknown_outcomes import FilledLabels, fill_labels
from evenscore.offline.search.calibrate import calibration_tolerance, miscalibration
from evenscore.offline.search.outcomes import MOST_HARM
from evenscore.offline.search.target import CALIBRATION, HARM, SHARE, Limit, chance_among

_APPROVAL_SLACK = 0.01


def measure_calibration(scored: ScoredRows) -> CalibrationChange | None:
    """Compare scores with outcomes, if any are known on the scores' scale, or can be estimated."""
    sample, labels, scores = scored.sample, scored.sample.rates, scored.judged_scores
    if labels is None or not sample.has_label_loss or not sample.weights[~np.isnan(labels)].any():
        return None

    filled = fill_labels(labels, sample.scores, sample.weights, [scores])
    if filled.withheld:
        return None
    # Estimates lack the scatter of real outcomes, so noise is judged on rounded ones.
    labels, rounded = filled.values, filled.rounded(sample.groups)

    def change(weights: Vector, tests: int) -> CalibrationChange:
        before, after = (reliability(each, labels, weights) for each in (sample.scores, scores))
        error = calibration_change(sample.scores, scores, rounded, weights)[1]
        noise = calibration_tolerance(sample) + chance_among(tests) * error
        return CalibrationChange(before=before, after=after, noise=noise, groups=())

    known, exposures = ~np.isnan(labels), 1 if sample.exposures is None else sample.exposures
    labelled = {
        name: own * exposures for name, own in group_weights(sample.groups).items() if own[known].any()
    }

    def within(name: str, weights: Vector) -> GroupCalibration:
        own = change(weights, len(labelled))
        residuals = np.array([sample.scores - labels, scores - labels])[:, known]
        offsets = np.average(residuals, axis=1, weights=weights[known]).tolist()
        return GroupCalibration(
            name=name,
            before=own.before.error,
            after=own.after.error,
            worse=own.worse,
            offset_before=offsets[0],
            offset_after=offsets[1],
        )

    found = replace(
        change(sample.loss_weights, 1), groups=tuple(within(*group) for group in labelled.items())
    )
    if not filled.estimated.any():
        return found
    before, after = (
        _estimated_error(each, filled, sample.groups, scored.level) for each in (sample.scores, scores)
    )
    return replace(found, estimated=(before, after))


def _estimated_error(scores: Vector, filled: FilledLabels, groups: Groups, level: float) -> Imputed:
    """Bound the calibration error by adding up the bounds of each tenth's."""
    weights, bins = groups.sample_weights, tenths(scores, groups.sample_weights)
    parts = [weights * (bins == each) for each in range(bins.max() + 1)]
    gaps = [
        (filled.total(own, groups.people) - Statistic.sum_of(own * scores)) / Statistic.sum_of(weights)
        for own in parts
    ]
    bounds = [around(abs(gap.value), deviations(level) * gap.error) for gap in gaps]
    return Imputed(*np.sum([(each.value, each.low, each.high) for each in bounds], axis=0).tolist())


def check_calibration(scored: ScoredRows, calibration: CalibrationChange | None, *, to_labels: bool) -> Check:
    """Hold the scores to the original's, tenth by tenth, and to the outcomes if all of those are known."""
    sample, parts = scored.sample, []
    # Rows that have an outcome because the original approved them would make it look the better calibrated.
    if calibration and sample.labels is not None and (to_labels or not np.isnan(sample.labels).any()):
        after, detail = calibration.after, "The scores match the outcomes as well as before, within noise."
        if calibration.worse:
            score, outcome = max(
                zip(after.scores, after.outcomes, strict=True), key=lambda pair: np.ptp(pair)
            )
            detail = (
                f"A tenth of the rows score {score:.3g} on average, and their mean outcome is {outcome:.3g}."
            )
        parts.append(
            Check(
                name="Against the outcomes",
                passed=not calibration.worse,
                detail=detail,
                measure="mean distance from score to outcome",
                original=calibration.before.error,
                corrected=after.error,
            )
        )
    if not to_labels:
        limit = miscalibration(scored.judged_scores, sample.scores, sample.loss_weights, sample)
        detail = f"In each tenth, the mean score is {limit.corrected:.2g} from the original's on average."
        parts.append(replace(_as_check(limit, limit.holds(), detail), name="Against the original"))
    return _together(CALIBRATION, parts, "It needs outcomes, and a score on their scale.", brief=True)


def check_share_approved(scored: ScoredRows) -> Check:
    """Compare the shares that the cut-offs approve. Rows that set the cut-offs get no allowance for noise."""
    sample, parts = scored.sample, []
    used = [
        pair
        for pair in zip(scored.cut_offs, scored.corrected_cuts, strict=True)
        if pair[0].role != "suggested"
    ]
    for cut_off, cut in used:
        before, after = (
            decide(scores, cut_off.threshold(own), sample.favorable).astype(float)
            for scores, own in ((sample.scores, cut_off.original), (scored.scores, cut))
        )
        was, now = float(sample.weights @ before), float(sample.weights @ after)
        error = standard_error(sample.weights * (after - before - now + was), sample.groups.people)
        passed = (
            abs(now - was)
            <= _APPROVAL_SLACK + (scored.cross_fitted is None) * chance_among(len(used)) * error
        )
        parts.append(
            Check(
                name=f"{cut_off.role.capitalize()} {cut_off.original:.4g}",
                passed=bool(passed),
                detail="It is within one point of the original's, allowing for noise."
                if passed
                else f"It goes from {was:.1%} to {now:.1%} at the {cut_off.role} {cut_off.original:.4g}. "
                "A new fit on such rows would hold it.",
                measure="at each model's cut-off",
                form="share",
                original=was,
                corrected=now,
            )
        )
    return _together(SHARE, parts, "There is no cut-off.", brief=True)


def check_harm(limits: Sequence[Limit]) -> Check:
    """Lead with the group that is nearest to being harmed."""
    parts = []
    for limit in sorted(limits, key=lambda each: -each.excess):
        passed = limit.holds(chance_among(len(limits)))
        detail = f"No group at or below parity loses more than {MOST_HARM} of its ratio, beyond noise."
        if not passed:
            detail = (
                f"{limit.name!r} goes from {limit.original:.3f} to {limit.corrected:.3f} ({limit.measure})."
            )
        parts.append(replace(_as_check(limit, passed, detail), measure=f"{limit.name}: {limit.measure}"))
    return _together(HARM, parts, "No group has enough rows at any cut-off.", brief=True)


def check_target(limits: Sequence[Limit], unmeasured: Sequence[str]) -> Check:
    """Hold the figures to every limit of the target. It does not pass unless each group can be measured."""
    parts = []
    for figure in dict.fromkeys((each.measure, each.kind) for each in limits):
        own = [each for each in limits if (each.measure, each.kind) == figure]
        z = chance_among(len(own))
        limit = max(own, key=lambda each: (not each.holds(z), each.excess))
        parts.append(_as_check(limit, limit.holds(z), _against_target(limit, z)))
    check = _together(TARGET, parts, "No limit applies to these rows.", brief=False)
    if not (unmeasured and parts):
        return check
    detail = f" The target also covers {listing(unmeasured, most=4)}, which these rows cannot measure."
    return replace(check, passed=None if check.passed else False, detail=check.detail + detail)


def _against_target(limit: Limit, z: float) -> str:
    side = "at least" if limit.kind == "floor" else "at most"
    if limit.kind.endswith("cost"):
        expected = "expected " * (limit.kind == "expected cost")
        found, wanted = f"The {expected}{limit.measure} is {limit.corrected:.1%}", f"{side} {limit.bound:.1%}"
    else:
        found, wanted = (
            f"{limit.name!r} has {limit.corrected:.3g} ({limit.measure})",
            f"{side} {limit.bound:.3g}",
        )
    if limit.holds(0):
        return f"{found}, which meets the target of {wanted}."
    noise = "within" if limit.holds(z) else "beyond"
    return f"{found}, which misses the target of {wanted}, {noise} sampling noise."


def _as_check(limit: Limit, passed: bool, detail: str) -> Check:
    return Check(
        name=limit.name,
        passed=bool(passed),
        detail=detail,
        measure=limit.measure,
        form="share" if limit.kind.endswith("cost") else "number",
        original=limit.original,
        corrected=limit.corrected,
    )


def _together(name: str, parts: Sequence[Check], untested: str, *, brief: bool) -> Check:
    """Make one check of several, led by those that fail."""
    if not parts:
        return Check(name=name, passed=None, detail=untested)
    shown = [part for part in parts if not part.passed] or parts
    detail = " ".join(part.detail for part in shown[: 1 if brief else None])
    return replace(shown[0], name=name, detail=detail, parts=tuple(parts) if len(parts) > 1 else ())
