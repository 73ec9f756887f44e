"""Measuring candidates on rows that did not search."""

import numpy as np
from msgspec import Struct

from evenscore.core.arrays import Indices, Vector
from evenscore.core.data.schema import favorable_sign
from evenscore.core.errors import InputError
from evenscore.core.metrics.impact import impact_error
from evenscore.core.models.links import Link
from evenscore.core.policy.scorer import decide
from evenscore.offline.bias.measures import check_settings, threshold_for
from evenscore.offline.search.frontier import Outcome
from evenscore.offline.search.sample import Sample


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


class Evaluator:
    """Gives the outcome of any scores on one sample's rows."""

    def __init__(self, sample: Sample, rule: DecisionRule) -> None:
        self._sample, self._rule = sample, rule
        groups = sample.groups
        pairs = np.array([groups.weights(comparison) for comparison in groups.comparisons])
        self._shares = pairs / pairs.sum(axis=-1, keepdims=True)
        self._sizes = 1 / np.square(self._shares).sum(axis=-1)
        threshold = rule.cut_off(sample.scores, sample)
        rate = 0 if threshold is None else sample.weights @ decide(sample.scores, threshold, sample.favorable)
        self._fixed_rate = rate if 0.01 <= rate <= 0.99 else 0.5

    def __call__(self, scores: Vector) -> Outcome:
        sample = self._sample
        level = np.unique(favorable_sign(sample.favorable) * scores, return_inverse=True)[1]
        mass = np.bincount(level, sample.weights)
        through = mass.cumsum()
        # Rows that tie at the cut-off are each approved in part, so that the rate is held exactly.
        approved = ((through - (1 - self._fixed_rate)) / np.maximum(mass, 1e-300)).clip(0, 1)[level]
        threshold = self._rule.cut_off(scores, sample)
        decisions = None if threshold is None else decide(scores, threshold, sample.favorable).astype(float)
        biases = sample.biases(scores)
        return Outcome(
            bias=float(biases.max()),
            biases=tuple(biases.tolist()),
            loss=sample.loss(scores),
            departure=sample.departure(scores),
            auc=self._auc(level),
            rank_bias=sample.bias((through - mass / 2)[level]),
            impact_ratio=self._impact_ratio(approved),
            threshold=threshold,
            approval_rate=None if decisions is None else float(sample.weights @ decisions),
            decision_impact_ratio=None if decisions is None else self._impact_ratio(decisions),
            sure_impact_ratio=None if decisions is None else self._impact_ratio(decisions, errors=1),
        )

    def _impact_ratio(self, approved: Vector, *, errors: int = 0) -> float | None:
        references, groups = (self._shares @ approved).T
        if not references.all():
            return None
        ratios = groups / references
        return float((ratios - errors * impact_error(ratios, references, *self._sizes.T)).min())

    def _auc(self, level: Indices) -> float | None:
        sample = self._sample
        if sample.labels is None or sample.link != "logit":
            return None
        labels, weights = sample.targets
        positives, negatives = (
            np.bincount(level, weights * labels),
            np.bincount(level, weights * (1 - labels)),
        )
        if not (positives.any() and negatives.any()):
            return None
        auc = positives @ (negatives.cumsum() - negatives / 2) / (positives.sum() * negatives.sum())
        return float(auc if sample.favorable == "high" else 1 - auc)
