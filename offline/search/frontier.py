"""Every post-processing that a search tried, what each one does, and which of them are efficient."""

from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import Literal, TypeAlias

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from evenscore.core.policy.calibrators import Calibrator, LinearCalibrator
from evenscore.core.policy.effects import Effect
from evenscore.core.policy.policy import Policy
from evenscore.core.policy.transforms import Transform
from evenscore.offline.search.constraints import Constraints

Family: TypeAlias = Literal["original", "effects", "transforms", "flatten", "neutralize"]

BIAS_MARGIN = 1.81
"""The standard errors by which a candidate is to clear a limit on W1: 1.28 · √2, for the noise of the
selection rows and of as many fresh ones. The limit then holds on the fresh rows 9 times in 10."""

IMPACT_MARGIN = 2.33
"""The same for an impact ratio, which is often a legal limit: 1.645 · √2, for 19 times in 20."""


class Outcome(Struct, frozen=True, kw_only=True):
    """What a candidate's calibrated scores do on some rows.

    ``biases`` has the W1 of each comparison, averaged over the objective's segments, and ``bias`` is the
    largest. ``rank_bias`` is the same for the scores' ranks. ``departure`` is the increase in loss that is
    expected if the original scores are right. Both impact ratios are the lowest over the groups:
    ``impact_ratio`` at the original model's approval rate, and ``decision_impact_ratio`` at ``threshold``,
    which approves the share ``approval_rate``. ``sure_impact_ratio`` is the latter less a standard error.

    The other fields are empty in a search by release 0.1.0. ``matched_threshold`` approves the share that
    the original does. The impact ratio there is ``matched_impact_ratio``, and ``matched_sure_ratio`` is that
    less the margin for noise. ``bias_errors`` are the standard errors of ``biases``, and ``bias_covariances``
    their covariances with the original's bias. ``calibrated`` says that the scores stay as calibrated as the
    original's, and ``allowed`` is False if they had to and do not.
    """

    bias: float
    biases: tuple[float, ...]
    loss: float
    departure: float
    auc: float | None
    rank_bias: float
    impact_ratio: float | None
    threshold: float | None
    approval_rate: float | None
    decision_impact_ratio: float | None
    sure_impact_ratio: float | None = None
    matched_threshold: float | None = None
    matched_impact_ratio: float | None = None
    matched_sure_ratio: float | None = None
    bias_errors: tuple[float, ...] = ()
    bias_covariances: tuple[float, ...] = ()
    calibrated: bool = True
    allowed: bool = True


class Candidate(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One post-processing, with its outcome on the selection rows.

    ``multipliers`` is empty, or has one number for each of the frontier's parts. ``omega`` is the weight
    on bias that it was optimised for, if any. ``at_cut_off`` says that this bias was the gap in approvals.
    """

    family: Family
    outcome: Outcome
    omega: float | None = None
    transforms: tuple[Transform, ...] = ()
    multipliers: tuple[float, ...] = ()
    calibrator: Calibrator = LinearCalibrator()
    at_cut_off: bool = False

    @property
    def is_baseline(self) -> bool:
        """Say whether it is kept only for comparison, and is never selected."""
        return self.family in ("flatten", "neutralize")

    @property
    def is_selectable(self) -> bool:
        return not self.is_baseline and self.outcome.allowed


class Frontier(Struct, frozen=True, kw_only=True):
    """The record of a search. The first candidate is the original model.

    ``drivers`` are columns, the most biased first, and ``parts`` add up to their centred average effects.
    A part of any other column restores what a lower slope takes from that feature.
    ``within_noise`` says that sampling alone could explain the original model's bias on the search rows.
    ``constraints`` is None in a search by release 0.1.0. If close proxies were allowed to grow, ``guarded``
    has the bias and loss of the efficient candidates that the guard would have left. ``some_fixed`` is as in
    ``SearchTask``, and ``from_probabilities`` says that some group is known only by its probabilities.
    """

    method: str
    loss_name: str
    comparisons: tuple[str, ...]
    drivers: tuple[int, ...]
    parts: tuple[Effect, ...]
    within_noise: bool
    candidates: tuple[Candidate, ...]
    constraints: Constraints | None = None
    guarded: tuple[tuple[float, float], ...] = ()
    some_fixed: bool = False
    from_probabilities: bool = False

    @property
    def original(self) -> Candidate:
        return self.candidates[0]

    def policy(self, candidate: Candidate) -> Policy:
        effects = compress_effects(self.parts, candidate.multipliers)
        return Policy(candidate.transforms, effects, candidate.calibrator)

    def baseline(self, family: Family) -> list[Candidate]:
        """Return a baseline's candidates, from the mildest to the strongest."""
        return [candidate for candidate in self.candidates if candidate.family == family]

    def efficient(self) -> list[Candidate]:
        """Return the candidates that none beats on both bias and loss, the most biased first.

        Algorithm 1 keeps those on the convex envelope. The default search first sets aside any candidate
        that departs further from the original than a fairer one does: its lead would be luck in the labels.
        """
        candidates = [candidate for candidate in self.candidates if candidate.is_selectable]
        if self.method == "paper":
            return _convex_envelope(_undominated(candidates))
        return _undominated(_ever_fairer(sorted(candidates, key=lambda each: each.outcome.departure)))

    def loss_at(self, bias: float, family: Family | None = None) -> float | None:
        """Interpolate the loss at a bias, on the frontier or in one family. None if it is never reached."""
        curve = _undominated([self.original, *self.baseline(family)]) if family else self.efficient()
        return _loss_at(bias, [(point.outcome.bias, point.outcome.loss) for point in curve])

    def guarded_loss_at(self, bias: float) -> float | None:
        """Interpolate the loss at a bias with the guard on close proxies. None if it is never reached."""
        return _loss_at(bias, self.guarded) if self.guarded else self.loss_at(bias)


def _loss_at(bias: float, curve: Sequence[tuple[float, float]]) -> float | None:
    biases, losses = zip(*curve[::-1], strict=True)
    return float(np.interp(bias, biases, losses)) if bias >= biases[0] else None


def compress_effects(parts: Sequence[Effect], multipliers: Sequence[float]) -> tuple[Effect, ...]:
    """Return ``Σ (multiplier − 1) · part`` as one effect for each driver that it changes."""
    effects = []
    changed = (pair for pair in zip(parts, multipliers, strict=False) if pair[1] != 1)
    for _, pairs in groupby(changed, key=lambda pair: pair[0].column):
        own_parts, own_multipliers = zip(*pairs, strict=True)
        tables = np.array([[*part.offsets, part.missing] for part in own_parts])
        *offsets, missing = ((np.array(own_multipliers)[:, None] - 1) * tables).sum(axis=0).tolist()
        effects.append(replace(own_parts[0], offsets=tuple(offsets), missing=missing))
    return tuple(effects)


def _undominated(candidates: Iterable[Candidate]) -> list[Candidate]:
    return _ever_fairer(sorted(candidates, key=lambda each: (each.outcome.loss, each.outcome.bias)))


def _ever_fairer(candidates: Iterable[Candidate]) -> list[Candidate]:
    kept: list[Candidate] = []
    for candidate in candidates:
        if not kept or candidate.outcome.bias < kept[-1].outcome.bias:
            kept.append(candidate)
    return kept


def _convex_envelope(efficient: Sequence[Candidate]) -> list[Candidate]:
    def price(start: Candidate, end: Candidate) -> float:
        return (end.outcome.loss - start.outcome.loss) / (start.outcome.bias - end.outcome.bias)

    kept: list[Candidate] = []
    for candidate in efficient:
        while len(kept) > 1 and price(kept[-2], kept[-1]) > price(kept[-2], candidate):
            kept.pop()
        kept.append(candidate)
    return kept
