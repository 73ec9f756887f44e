"""Every correction that a search tried, what each one does, and which of them are efficient."""

from collections.abc import Sequence
from itertools import groupby

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from evenscore.core.policy.calibrators import Calibrator, LinearCalibrator
from evenscore.core.policy.effects import Effect
from evenscore.core.policy.policy import Policy
from evenscore.core.policy.transforms import Transform
from evenscore.offline.search.constraints import Constraints
from evenscore.offline.search.target import Limit, Unfairness


class Outcome(Struct, frozen=True, kw_only=True):
    """What a candidate's calibrated scores do on rows that did not help to find it.

    ``gap`` is the root sum of squares of the gaps in approvals that the search aims at. ``impact_ratio`` is
    the lowest, at the leading cut-off. ``biases`` has each comparison's W1, ``bias`` is the largest, and
    ``rank_bias`` is the same for the scores' ranks. ``gini_loss`` is the share of the original's Gini that
    is lost. ``expected_gini_loss`` and ``departure``, the rise in loss, are the costs to expect if the
    original model is right. ``failed`` names the checks that it is known to fail.
    """

    gap: float
    impact_ratio: float
    bias: float
    biases: tuple[float, ...]
    rank_bias: float
    auc: float | None
    gini: float
    gini_loss: float
    expected_gini_loss: float
    loss: float
    departure: float
    fairness_limits: tuple[Limit, ...] = ()
    cost_limits: tuple[Limit, ...] = ()
    failed: tuple[str, ...] = ()


class Correction(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A change to the model's margin, before it is calibrated.

    ``multipliers`` is empty, or has one number for each of the search's parts. ``scale`` is the slope that
    the search expects of the calibrator, and ``omega`` is the weight that it gave to bias.
    """

    transforms: tuple[Transform, ...] = ()
    multipliers: tuple[float, ...] = ()
    scale: float = 1.0
    omega: float | None = None

    def policy(self, parts: Sequence[Effect], calibrator: Calibrator | None = None) -> Policy:
        """Add ``Σ (multiplier − 1) · part``, as one effect for each feature that it changes."""
        effects = []
        changed = (pair for pair in zip(parts, self.multipliers, strict=False) if pair[1] != 1)
        for _, pairs in groupby(changed, key=lambda pair: pair[0].column):
            own_parts, own_multipliers = zip(*pairs, strict=True)
            tables = np.array([[*part.offsets, part.missing] for part in own_parts])
            *offsets, missing = ((np.array(own_multipliers)[:, None] - 1) * tables).sum(axis=0).tolist()
            effects.append(replace(own_parts[0], offsets=tuple(offsets), missing=missing))
        return Policy(self.transforms, tuple(effects), calibrator or LinearCalibrator())


class Candidate(Correction, frozen=True, kw_only=True, omit_defaults=True):
    """A correction with its calibrator and its outcome."""

    outcome: Outcome
    calibrator: Calibrator = LinearCalibrator()

    @property
    def family(self) -> str:
        return "transforms" if self.transforms else "effects" if self.multipliers else "original"


class Frontier(Struct, frozen=True, kw_only=True):
    """The record of a search. The first candidate is the original model.

    ``drivers`` are columns, the most biased first, and ``parts`` add up to their centred average effects.
    A part of any other column restores what a lower slope takes from that feature. ``aim`` is what the
    candidates are ranked by. ``within_noise`` says that sampling alone could explain the original's gaps.
    """

    method: str
    aim: Unfairness
    loss_name: str
    comparisons: tuple[str, ...]
    drivers: tuple[int, ...]
    parts: tuple[Effect, ...]
    within_noise: bool
    constraints: Constraints
    candidates: tuple[Candidate, ...]

    @property
    def original(self) -> Candidate:
        return self.candidates[0]

    def policy(self, candidate: Candidate) -> Policy:
        return candidate.policy(self.parts, candidate.calibrator)

    def unfairness(self, outcome: Outcome) -> float:
        return {"gap": outcome.gap, "ratio": -outcome.impact_ratio, "w1": outcome.bias}[self.aim]

    def cost(self, outcome: Outcome) -> float:
        """Give the expected cost, since a lead on the labels can be luck. Algorithm 1 goes by the labels."""
        return outcome.loss if self._is_algorithm_1 else round(outcome.expected_gini_loss, 12)

    def efficient(self) -> list[Candidate]:
        """Return the candidates that pass the checks and that none beats on both fairness and cost.

        The cheapest is first. Algorithm 1 keeps those on the convex envelope.
        """

        def point(candidate: Candidate) -> tuple[float, float]:
            return self.cost(candidate.outcome), self.unfairness(candidate.outcome)

        def price(start: Candidate, end: Candidate) -> float:
            return (point(end)[0] - point(start)[0]) / (point(start)[1] - point(end)[1])

        kept: list[Candidate] = []
        for candidate in sorted((each for each in self.candidates if not each.outcome.failed), key=point):
            if kept and point(candidate)[1] >= point(kept[-1])[1]:
                continue
            while self._is_algorithm_1 and len(kept) > 1 and price(*kept[-2:]) > price(kept[-2], candidate):
                kept.pop()
            kept.append(candidate)
        return kept

    def failing(self, index: int, checks: Sequence[str]) -> "Frontier":
        """Record which checks one candidate fails."""
        candidates = list(self.candidates)
        outcome = replace(candidates[index].outcome, failed=tuple(checks))
        candidates[index] = replace(candidates[index], outcome=outcome)
        return replace(self, candidates=tuple(candidates))

    @property
    def _is_algorithm_1(self) -> bool:
        return self.method == "paper" and self.aim == "w1"
