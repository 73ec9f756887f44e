"""Measuring candidates on rows that did not search."""

from itertools import cycle

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from evenscore.core.arrays import Matrix, Vector
from evenscore.core.errors import InputError
from evenscore.core.metrics.calibration import reliability
from evenscore.core.metrics.decisions import approval_rates, decide, impact_ratio, threshold_for
from evenscore.core.metrics.intervals import impact_error
from evenscore.core.metrics.performance import auc
from evenscore.core.metrics.wasserstein import mid_ranks
from evenscore.core.models.links import Link
from evenscore.offline.measure.measures import check_settings
from evenscore.offline.search.frontier import IMPACT_MARGIN, Outcome
from evenscore.offline.search.sample import Sample

_MISCALIBRATION = 0.02  # As a share of the original scores' spread.


class DecisionRule(Struct, frozen=True):
    """A threshold, or the approval rate that sets it. With neither, a probability is cut at 0.5."""

    threshold: float | None = None
    approval_rate: float | None = None

    def __post_init__(self) -> None:
        if self.threshold is not None and self.approval_rate is not None:
            raise InputError("--threshold and --approval-rate both set the cut-off. Give only one.")
        check_settings(threshold=self.threshold, approval_rate=self.approval_rate, level=0.95)

    def decides(self, link: Link) -> bool:
        return link == "logit" or self != DecisionRule()

    def cut_off(self, scores: Vector, sample: Sample) -> float | None:
        if self.approval_rate is None:
            return 0.5 if self.threshold is None and sample.link == "logit" else self.threshold
        return threshold_for(self.approval_rate, scores, sample.weights, sample.favorable)

    def share_approved(self, sample: Sample) -> float | None:
        """Return the approval rate that was asked for, or else the original model's at the threshold."""
        if self.approval_rate is not None or (threshold := self.cut_off(sample.scores, sample)) is None:
            return self.approval_rate
        return min(float(sample.weights @ decide(sample.scores, threshold, sample.favorable)), 1.0)


class Evaluator:
    """Gives the outcome of any scores on one sample's rows."""

    def __init__(self, sample: Sample, rule: DecisionRule, *, keep_calibration: bool = False) -> None:
        self._sample, self._rule, self._keep_calibration = sample, rule, keep_calibration
        self._sizes = 1 / np.square(sample.shares).sum(axis=-1)
        self._rate = rule.share_approved(sample)
        self._fixed_rate = self._rate if self._rate is not None and 0.01 <= self._rate <= 0.99 else 0.5
        self._influence = sample.bias_influences(sample.scores)[sample.biases(sample.scores).argmax()]
        labels, weights = sample.targets
        classes = np.outer([sample.labels is not None and sample.link == "logit"] * 2, weights)
        classes *= [1 - labels, labels]
        self._tallied = np.vstack([sample.weights, classes, sample.shares.reshape(-1, len(sample))])

    def __call__(self, scores: Vector) -> Outcome:
        sample, favorable = self._sample, self._sample.favorable
        support, places = np.unique(scores, return_inverse=True)
        tallies: Matrix = np.array([np.bincount(places, each) for each in self._tallied], np.float64)
        everyone, negatives, positives, *masses = tallies
        pairs = np.reshape(masses, (-1, 2, len(support)))

        def at_rate(rate: float) -> Matrix:
            return np.reshape([approval_rates(mass, everyone, rate, favorable) for mass in masses], (-1, 2))

        biases, influences = sample.biases(scores), sample.bias_influences(scores)
        calibrated = self._stays_calibrated(scores)
        outcome = Outcome(
            bias=float(biases.max()),
            biases=tuple(biases.tolist()),
            loss=sample.loss(scores),
            departure=sample.departure(scores),
            auc=auc(negatives, positives),
            rank_bias=sample.bias(mid_ranks(everyone)[places]),
            impact_ratio=self._impact_ratio(at_rate(self._fixed_rate)),
            threshold=self._rule.cut_off(scores, sample),
            approval_rate=None,
            decision_impact_ratio=None,
            bias_errors=tuple(np.linalg.norm(influences, axis=1).tolist()),
            bias_covariances=tuple((influences @ self._influence).tolist()),
            calibrated=calibrated,
            allowed=calibrated or not self._keep_calibration,
        )
        if outcome.threshold is None or self._rate is None:
            return outcome

        approved = decide(support, outcome.threshold, favorable)
        # Midway to the next score, so that rounding cannot decide the rows that tie at the threshold.
        place = support.searchsorted(threshold_for(self._rate, support, everyone, favorable))
        matched = float(support[place : place + 2].mean())
        # Ties may make that threshold approve more. The ratio must not owe anything to them.
        both = np.vstack([pairs @ decide(support, matched, favorable), at_rate(self._rate)])
        return replace(
            outcome,
            approval_rate=float(everyone @ approved),
            decision_impact_ratio=self._impact_ratio(pairs @ approved),
            sure_impact_ratio=self._impact_ratio(pairs @ approved, errors=1),
            matched_threshold=matched,
            matched_impact_ratio=self._impact_ratio(both),
            matched_sure_ratio=self._impact_ratio(both, errors=IMPACT_MARGIN),
        )

    def _impact_ratio(self, rates: Matrix, *, errors: float = 0) -> float | None:
        """Return the lowest ratio, less some standard errors. Lines are (reference, group)."""
        lowest = np.inf
        for (reference, group), sizes in zip(rates, cycle(self._sizes)):
            if (ratio := impact_ratio(group, reference)) is None:
                return None
            lowest = min(lowest, ratio - errors * float(impact_error(ratio, reference, *sizes)))
        return float(lowest)

    def _stays_calibrated(self, scores: Vector) -> bool:
        """Say whether, in each tenth of the new scores, their mean is near that of the original scores."""
        sample = self._sample
        tenths = reliability(scores, sample.scores, sample.weights)
        gaps = np.abs(np.subtract(tenths.scores, tenths.outcomes))
        squares = reliability(scores, (scores - sample.scores) ** 2, sample.weights).outcomes
        noise = np.sqrt(np.maximum(squares - gaps**2, 0) * len(gaps) * (sample.weights @ sample.weights))
        return bool((gaps <= _MISCALIBRATION * sample.scores.std() + 2 * noise).all())
