"""Rows, with all that it takes to judge a candidate's scores on them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from evenscore.core.arrays import Indices, Matrix, Vector
from evenscore.core.data.groups import Groups
from evenscore.core.data.schema import Favorable, Rows
from evenscore.core.data.segments import Segment
from evenscore.core.metrics.performance import row_losses
from evenscore.core.metrics.wasserstein import bias_on_support
from evenscore.core.models.links import Link, to_score
from evenscore.core.models.model import Model
from evenscore.offline.measure.measures import measure
from evenscore.offline.measure.results import BiasReport
from evenscore.offline.provenance import data_hash
from evenscore.offline.search.saturation import LEAST_DOUBT, certain_and_wrong, unsaturated

_TINY = 1e-300
SHARPNESS = 4
"""The order of the norm that stands in for the largest bias, so that every group has a say in a step."""


@dataclass(frozen=True)
class Sample:
    """A model, and rows with their groups. Without ``segments`` the objective is statistical parity.

    ``labels`` may be None, or NaN for some rows.
    """

    model: Model
    rows: Rows
    groups: Groups
    favorable: Favorable
    labels: Vector | None = None
    segments: Sequence[Segment] = ()

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, which: Indices) -> "Sample":
        return replace(
            self,
            rows=self.rows.take(which),
            groups=self.groups.take(which),
            labels=None if self.labels is None else self.labels[which],
            segments=[segment.take(which) for segment in self.segments],
        )

    def thinned(self, most: int, *, seed: int) -> "Sample":
        """Return at most about ``most`` rows. Small groups' rows are kept more often, and weigh less."""
        if len(self) <= most:
            return self
        membership = self.groups.membership
        in_group = membership @ (1 / np.maximum(membership.sum(axis=0), _TINY))
        chances = np.minimum(most * (self.weights + in_group / in_group.sum()) / 2, 1)
        random = np.random.default_rng(seed).spawn(1)[0]  # Made-up data may come from the seed's own stream.
        kept = np.flatnonzero(random.random(len(self)) < chances)
        sample = self.take(kept)
        groups = replace(
            sample.groups,
            membership=sample.groups.membership / chances[kept, None],
            sample_weights=sample.groups.sample_weights / chances[kept],
        )
        return replace(sample, groups=groups)

    def data_hash(self) -> str:
        return data_hash(self.rows.values, self.labels, self.groups, self.segments)

    def measure(
        self, scores: Vector, *, threshold: float | None = None, approval_rate: float | None = None
    ) -> BiasReport:
        """Measure scores in full, with intervals."""
        return measure(
            scores,
            self.groups,
            self.favorable,
            labels=self.labels,
            segments=self.segments,
            threshold=threshold,
            approval_rate=approval_rate,
        )

    @property
    def link(self) -> Link:
        return self.model.link

    @cached_property
    def margins(self) -> Vector:
        """The original model's margins."""
        return self.model.margins(self.rows.values, self.rows.unseen)

    @cached_property
    def scores(self) -> Vector:
        """The original model's scores."""
        return to_score(self.margins, self.link)

    @cached_property
    def weights(self) -> Vector:
        """Sample weights that sum to one."""
        weights: Vector = self.groups.sample_weights / self.groups.sample_weights.sum()
        return weights

    @cached_property
    def line_weights(self) -> Vector:
        """The weights for fitting a line to the original margins."""
        return unsaturated(self.weights, self.margins, self.link)

    @cached_property
    def has_label_loss(self) -> bool:
        """Whether there are labels on the scores' scale. A scorecard's points are not on that of 0 and 1."""
        if self.labels is None or self.link == "logit":
            return self.labels is not None
        is_binary = np.isin(self.labels[~np.isnan(self.labels)], (0, 1)).all()
        return bool(not is_binary or np.quantile(abs(self.scores - 0.5), 0.9) < 1)

    @cached_property
    def targets(self) -> tuple[Vector, Vector]:
        """The labels, and weights that leave out unlabelled rows. Or else the original scores."""
        if self.labels is None or not self.has_label_loss:
            return self.scores, self.weights
        weights = self.weights * ~np.isnan(self.labels)
        return np.nan_to_num(self.labels), weights / weights.sum()

    @cached_property
    def masses(self) -> Matrix:
        """Shape (comparisons, segments, 2, rows): the reference's and the group's weights, summing to one."""
        pairs = np.array([self.groups.weights(comparison) for comparison in self.groups.comparisons])
        masks = [segment.mask for segment in self.segments or [Segment.everyone(len(self))]]
        masses: Matrix = pairs[:, None] * np.array(masks)[:, None]
        masses /= np.maximum(masses.sum(axis=-1, keepdims=True), _TINY)
        return masses

    @cached_property
    def segment_weights(self) -> Vector:
        return np.array([segment.weight for segment in self.segments] or [1.0])

    def biases(self, scores: Vector) -> Vector:
        """Return each comparison's W1, averaged over the segments."""
        order = np.argsort(scores)
        support = scores[order]
        distances = [
            [bias_on_support(support, reference, group, self.favorable).w1 for reference, group in pairs]
            for pairs in self.masses.take(order, axis=-1)
        ]
        biases: Vector = np.array(distances) @ self.segment_weights
        return biases

    def bias(self, scores: Vector) -> float:
        """Return the largest comparison's W1: the bias that targets are set on."""
        return float(self.biases(scores).max())

    def smooth_bias(self, scores: Vector) -> tuple[float, Vector]:
        """Return a norm of the comparisons' biases, and its gradient in the scores.

        W1 is ``Σ |gap_k| (s_{k+1} − s_k)`` over sorted scores, where ``gap`` is the difference of the two
        distribution functions, so its derivative in ``s_k`` is ``|gap_{k−1}| − |gap_k|``.
        """
        order = np.argsort(scores)
        gaps = self.segment_weights @ np.abs(self._contrasts.take(order, axis=-1).cumsum(axis=-1))
        biases = gaps[:, :-1] @ np.diff(scores[order])
        norm = float(np.linalg.norm(biases, SHARPNESS))
        gradient = np.empty_like(scores)
        gradient[order] = -np.diff((biases / (norm or 1)) ** (SHARPNESS - 1) @ gaps, prepend=0)
        return norm, gradient

    def bias_influences(self, scores: Vector) -> Matrix:
        """Return each row's influence on each comparison's W1. Their squares sum to its sampling variance."""
        order = np.argsort(scores)
        sides = np.sign(self._contrasts.take(order, axis=-1).cumsum(axis=-1))
        heights = np.zeros_like(sides)
        heights[..., order[1:]] = (sides[..., :-1] * np.diff(scores[order])).cumsum(axis=-1)
        centred = heights[:, :, None] - np.vecdot(self.masses, heights[:, :, None])[..., None]
        influences: Matrix = self.segment_weights @ np.diff(self.masses * centred, axis=2)[:, :, 0]
        return influences

    @cached_property
    def worst_contrast(self) -> Vector:
        """Each row's share of the most biased comparison's group, less its share of the reference."""
        contrast: Vector = self.segment_weights @ self._contrasts[self.biases(self.scores).argmax()]
        return contrast

    @cached_property
    def shares(self) -> Matrix:
        """Shape (comparisons, 2, rows): as ``masses``, but over all the segments together."""
        pairs = np.array([self.groups.weights(comparison) for comparison in self.groups.comparisons])
        shares: Matrix = pairs / pairs.sum(axis=-1, keepdims=True)
        return shares

    @cached_property
    def _contrasts(self) -> Matrix:
        return self.masses[:, :, 1] - self.masses[:, :, 0]

    @property
    def loss_name(self) -> str:
        if self._caps_loss:
            return "capped log loss"
        name = "log loss" if self.link == "logit" else "squared error"
        return name if self.has_label_loss else f"{name} against the original scores"

    def row_losses(self, scores: Vector, targets: Vector | None = None) -> Vector:
        """Return each row's log loss for a probability, and otherwise its squared error."""
        targets = self.targets[0] if targets is None else targets
        return row_losses(scores, targets, probabilities=self.link == "logit")

    def loss(self, scores: Vector) -> float:
        scores = scores.clip(LEAST_DOUBT, 1 - LEAST_DOUBT) if self._caps_loss else scores
        return float(self.targets[1] @ self.row_losses(scores))

    @cached_property
    def _caps_loss(self) -> bool:
        return certain_and_wrong(self.margins, self.labels, self.link)

    def departure(self, scores: Vector) -> float:
        """Return the increase in loss that is expected if the original scores are right."""
        return float(self.weights @ self.row_losses(scores, self.scores)) - self._least_loss

    @cached_property
    def _least_loss(self) -> float:
        return float(self.weights @ self.row_losses(self.scores, self.scores))

    @cached_property
    def flat_departure(self) -> float:
        """The departure of giving everyone the mean score, which removes all bias."""
        return self.departure(np.full(len(self), self.weights @ self.scores))

    @cached_property
    def exchange_rate(self) -> float:
        """The loss that such flattening pays for each unit of bias: the natural unit of ω."""
        return self.flat_departure / self.bias(self.scores)
