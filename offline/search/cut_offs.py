"""The cut-offs in use, as shares approved, and the gaps at them that a search is to close."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from evenscore.core.arrays import Vector
from evenscore.core.data.schema import Favorable
from evenscore.core.errors import InputError
from evenscore.core.metrics.decisions import share_approved, threshold_for
from evenscore.offline.measure.results import BiasReport
from evenscore.offline.options import DecisionOptions
from evenscore.offline.search.sample import Sample
from evenscore.offline.search.target import Target

_MEANINGFUL = 0.1  # A threshold of 0.5 means little if it approves, or refuses, a smaller share.
_NEAR = 0.005  # Only tied scores keep a cut-off further than this from the share that was asked for.
_SPREAD = (0.2, 0.5, 0.8)
_W1_SHARES = 7


class CutOff(Struct, frozen=True):
    """A cut-off on the ``original`` score, and the ``share`` of the rows that it approves.

    The threshold decides. A suggested cut-off is ours, to report by when the user's is not known.
    """

    role: Literal["threshold", "tier", "suggested"]
    given: bool
    original: float
    share: float

    @property
    def divides(self) -> bool:
        return 1e-9 < self.share < 1 - 1e-9

    def on(self, sample: Sample) -> "CutOff":
        """Take the share that it approves of some rows."""
        threshold = self.threshold(self.original)
        return replace(self, share=share_approved(sample.scores, sample.weights, threshold, sample.favorable))

    def threshold(self, cut: float) -> float:
        """Turn a cut-off in this role into a threshold. A tier holds its lower edge, unlike a decision."""
        return float(np.nextafter(cut, -np.inf)) if self.role == "tier" else cut

    def matched(self, scores: Vector, weights: Vector, favorable: Favorable) -> float:
        """Return the cut-off that approves the same share of other scores, as nearly as their ties allow."""
        support, places = np.unique(scores, return_inverse=True)
        below = np.append(0, np.bincount(places, weights).cumsum()) / weights.sum()
        place = int(np.abs(below - (self.share if favorable == "low" else 1 - self.share)).argmin())
        if self.divides and len(support) > 1:
            place = min(max(place, 1), len(support) - 1)
        if place == support.searchsorted(self.threshold(self.original), side="right"):
            return self.original
        # Midway between two scores, so that rounding cannot decide the rows that tie.
        step = 1e-6 * (np.ptp(support) or 1)
        return float(
            np.concatenate([[support[0] - step], support, [support[-1] + step]])[place : place + 2].mean()
        )


def find_cut_offs(sample: Sample, options: DecisionOptions, tiers: Sequence[float]) -> tuple[CutOff, ...]:
    """List the cut-offs, led by the one that says most about what changes for people."""
    scores, weights, favorable = sample.scores, sample.weights, sample.favorable
    if not np.ptp(scores[weights > 0]):
        raise InputError(
            f"The model gives every row the score {scores[0]:.6g}, so there is no bias to correct. "
            "Check that it is the trained model, and that these rows have its features."
        )

    def at_score(role: Literal["threshold", "tier"], given: bool, cut: float) -> CutOff:
        return CutOff(role, given, cut, 0).on(sample)

    def at_share(role: Literal["threshold", "suggested"], share: float) -> CutOff:
        asked = CutOff(role, role == "threshold", threshold_for(share, scores, weights, favorable), share)
        if abs(asked.on(sample).share - share) <= _NEAR:
            return asked
        return replace(asked, original=asked.matched(scores, weights, favorable)).on(sample)

    found = [at_score("tier", True, cut) for cut in tiers]
    found.sort(key=lambda each: abs(each.share - 0.5))
    if options.approval_rate is not None:
        found.insert(0, at_share("threshold", float(options.approval_rate)))
    elif options.threshold is not None:
        found.insert(0, at_score("threshold", True, float(options.threshold)))
    elif sample.link == "logit":
        found.append(at_score("threshold", False, 0.5))

    if options.threshold is not None and not found[0].divides:
        raise InputError(
            f"--threshold {options.threshold:g} approves {'everyone' if found[0].share > 0.5 else 'no one'}, "
            f"as the scores run from {scores.min():.4g} to {scores.max():.4g}. Give it on that scale."
        )

    def is_meaningful(each: CutOff) -> bool:
        return each.divides if each.given else _MEANINGFUL <= each.share <= 1 - _MEANINGFUL

    found.sort(key=lambda each: not is_meaningful(each))
    if found and is_meaningful(found[0]):
        return tuple(found)
    share = 0.5
    if sample.link == "logit":  # As many as are expected to have the favourable outcome, within reason.
        mean = float(weights @ scores)
        share = float(np.clip(round(mean if favorable == "high" else 1 - mean, 2), _SPREAD[0], _SPREAD[-1]))
    return (at_share("suggested", share), *found)


def decision_cut_off(cut_offs: Sequence[CutOff]) -> CutOff | None:
    return next((each for each in cut_offs if each.role == "threshold"), None)


class Aim(Struct, frozen=True):
    """The shares approved at which a search closes gaps, and how much each counts.

    A group that is approved more often than its reference has a gap only if the aim is ``two_sided``.
    """

    shares: tuple[float, ...]
    weights: tuple[float, ...]
    two_sided: bool


def find_aim(sample: Sample, cut_offs: Sequence[CutOff], target: Target, bias: BiasReport) -> Aim:
    """Aim at the user's cut-offs where they are known, and otherwise across the scores."""
    if target.unfairness == "w1":
        counted = _shares_of_w1(sample)
    elif target.unfairness == "ratio":
        counted = [each.share for each in ratio_cut_offs(cut_offs)]
    else:
        counted = [each.share for each in cut_offs if each.given and each.divides]
    if not counted:  # The leading cut-off counts for half, since it may well be the one in use.
        others = [each for each in _SPREAD if abs(each - cut_offs[0].share) > 0.1]
        counted = others + [cut_offs[0].share] * len(others)
    shares = sorted({*counted, *(each.share for each in watched_cut_offs(cut_offs))})
    is_adverse = any(sign > 0 for sign in clear_gaps(bias))
    return Aim(
        shares=tuple(shares),
        weights=tuple(counted.count(share) / len(counted) for share in shares),
        two_sided=target.unfairness == "w1" or (target.unfairness == "gap" and not is_adverse),
    )


def ratio_cut_offs(cut_offs: Sequence[CutOff]) -> list[CutOff]:
    """List where a floor on the impact ratio applies: at the threshold, and at a cut-off that stands in."""
    return [each for each in cut_offs if each.divides and (each.role == "threshold" or each is cut_offs[0])]


def watched_cut_offs(cut_offs: Sequence[CutOff]) -> list[CutOff]:
    """List where no group may be harmed."""
    return [each for each in cut_offs if each.divides]


def clear_gaps(bias: BiasReport) -> list[float]:
    """List the gaps that are beyond sampling noise. A positive one is adverse to its group."""
    at_cut_off = [
        each.reference_approval - each.group_approval
        for each in bias.measured
        if each.approvals_differ and not each.segments
    ]
    return at_cut_off + [each.net for each in bias.measured if each.significant]


def _shares_of_w1(sample: Sample) -> list[float]:
    """W1 is the sum of the gaps along the scores. Spread shares as it would be for a small shift in rank."""
    order = np.argsort(sample.scores)
    below = sample.weights[order].cumsum()[:-1].clip(0.005, 0.995)
    areas = np.cumsum(np.diff(sample.scores[order]) * (below * (1 - below)) ** 0.8)
    shares = below[areas.searchsorted(areas[-1] * (np.arange(_W1_SHARES) + 0.5) / _W1_SHARES)]
    return [round(each, 3) for each in (shares if sample.favorable == "low" else 1 - shares).tolist()]
