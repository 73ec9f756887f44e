"""Rows, with all that it takes to judge a candidate's scores on them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from evenscore.core.arrays import Indices, Vector
from evenscore.core.data.groups import Groups
from evenscore.core.data.schema import Favorable, Rows
from evenscore.core.data.segments import Segment
from evenscore.core.models.links import Link, Loss, to_margin, to_score
from evenscore.core.models.model import Model
from evenscore.offline.search.margins import NEARLY_CERTAIN, fit_line, tamed, unsaturated

_TINY = 1e-300
_BLOCK = 0.005  # As a share of the rows.


@dataclass(frozen=True)
class Sample:
    """A model, and rows with their groups. Without ``segments`` the objective is statistical parity.

    ``labels`` may be None, or NaN for some rows. With ``exposures``, a label is the total for its
    exposure and a score is a rate. ``known_margins`` saves asking the model again.
    """

    model: Model
    rows: Rows
    groups: Groups
    favorable: Favorable
    labels: Vector | None = None
    segments: Sequence[Segment] = ()
    exposures: Vector | None = None
    known_margins: Vector | None = None

    def __len__(self) -> int:
        return len(self.rows)

    def comparable(self) -> "Sample":
        """Keep the comparisons that have enough rows, in every segment."""
        parts = [self.groups.take(segment.mask) for segment in self.segments if not segment.mask.all()]
        kept = tuple(
            each for each in self.groups.sufficient if all(each in part.sufficient for part in parts)
        )
        return replace(self, groups=replace(self.groups, comparisons=kept), known_margins=self.margins)

    def take(self, which: Indices) -> "Sample":
        if len(which) == len(self) and (np.diff(which) > 0).all():
            return self
        return replace(
            self,
            rows=self.rows.take(which),
            groups=self.groups.take(which),
            labels=None if self.labels is None else self.labels[which],
            segments=[segment.take(which) for segment in self.segments],
            exposures=None if self.exposures is None else self.exposures[which],
            known_margins=self.margins[which],
        )

    def thinned(self, most: int, *, seed: int, among: Indices | None = None) -> "Sample":
        """Return at most about ``most`` rows. Small groups' rows are kept more often, and weigh less."""
        among = np.arange(len(self)) if among is None else among
        if len(among) <= most:
            return self.take(among)
        membership = self.groups.membership
        in_group = (membership @ (1 / np.maximum(membership.sum(axis=0), _TINY)))[among]
        weights = self.weights[among]
        chances = np.minimum(most * (weights / weights.sum() + in_group / in_group.sum()) / 2, 1)
        random = np.random.default_rng(seed).spawn(1)[0]  # Made-up data may come from the seed's own stream.
        kept = random.random(len(among)) < chances
        sample = self.take(among[kept])
        groups = replace(
            sample.groups,
            membership=sample.groups.membership / chances[kept, None],
            sample_weights=sample.groups.sample_weights / chances[kept],
        )
        return replace(sample, groups=groups)

    @property
    def link(self) -> Link:
        return self.model.link

    @cached_property
    def margins(self) -> Vector:
        """The original model's margins."""
        if self.known_margins is not None:
            return self.known_margins
        return self.model.margins(self.rows.values, self.rows.unseen)

    @cached_property
    def scores(self) -> Vector:
        """The original model's scores."""
        return to_score(self.margins, self.link)

    @cached_property
    def is_tied(self) -> bool:
        """Whether the scores take so few values that most rows move across a cut-off in blocks."""
        counts = np.unique(self.margins, return_counts=True)[1]
        return bool(counts[counts > max(_BLOCK * len(self), 1)].sum() > len(self) / 2)

    @cached_property
    def weights(self) -> Vector:
        """Sample weights that sum to one."""
        weights: Vector = self.groups.sample_weights / self.groups.sample_weights.sum()
        return weights

    @cached_property
    def loss_weights(self) -> Vector:
        """How much each row counts towards accuracy and calibration. They sum to one."""
        weights = self.weights if self.exposures is None else self.weights * self.exposures
        return np.asarray(weights / weights.sum())

    @cached_property
    def line_weights(self) -> Vector:
        """The same, for fitting a line to the original margins."""
        return unsaturated(self.loss_weights, self.margins, self.link)

    # Groups

    @cached_property
    def masses(self) -> Any:
        """A sparse matrix of each row's share of each group: among all rows, and then in each segment."""
        membership = sparse.csr_array(self.groups.membership.T)
        masks = [segment.mask for segment in self.segments if not segment.mask.all()]
        masses = sparse.vstack([membership, *(membership.multiply(mask) for mask in masks)], format="csr")
        masses.eliminate_zeros()
        return sparse.diags_array(1 / np.maximum(masses.sum(axis=1), _TINY)) @ masses

    @cached_property
    def overall_pairs(self) -> Indices:
        """Shape (comparisons, 2): the reference's and the group's lines in ``masses``."""
        pairs = [(each.reference_column, each.group_column) for each in self.groups.comparisons]
        return np.array(pairs, np.intp).reshape(-1, 2)

    @cached_property
    def pairs(self) -> NDArray[np.intp]:
        """Shape (segments, comparisons, 2): the same within each segment."""
        partial = np.array([not segment.mask.all() for segment in self.segments] or [False])
        starts = partial * np.cumsum(partial) * self.groups.membership.shape[1]
        return np.asarray(starts[:, None, None] + self.overall_pairs)

    @cached_property
    def segment_weights(self) -> Vector:
        return np.array([segment.weight for segment in self.segments] or [1.0])

    @cached_property
    def sizes(self) -> Vector:
        """For each line of ``masses``, the number of unweighted rows that would be as informative."""
        return np.asarray(1 / np.maximum(self.masses.power(2).sum(axis=1), 1e-12))

    @cached_property
    def worst_pairs(self) -> Indices:
        """Shape (segments, 2): the pairs of the group whose mean score is furthest from its reference's."""
        means = (self.masses @ self.scores)[self.pairs]
        return self.pairs[:, (self.segment_weights @ abs(means[..., 1] - means[..., 0])).argmax()]

    def mass(self, line: int) -> Vector:
        """Return one line of ``masses``."""
        own, mass = slice(*self.masses.indptr[line : line + 2]), np.zeros(len(self))
        mass[self.masses.indices[own]] = self.masses.data[own]
        return mass

    def contrast(self, pair: Indices) -> Vector:
        """Return each row's share of a group, less its share of the reference."""
        return self.mass(pair[1]) - self.mass(pair[0])

    # Outcomes

    @cached_property
    def rates(self) -> Vector | None:
        """The labels for each unit of exposure, which is what the scores predict."""
        return self.labels if self.labels is None or self.exposures is None else self.labels / self.exposures

    @cached_property
    def has_label_loss(self) -> bool:
        """Whether there are labels on the scores' scale. A scorecard's points are not on that of 0 and 1."""
        if self.labels is None or self.model.loss.family == "ranking":
            return False
        return self._label_link == self.link or bool(np.quantile(abs(self.scores - 0.5), 0.9) < 1)

    def expected(self, scores: Vector) -> Vector:
        """Put scores on the labels' scale, by the line that calibrates the original model to the labels.

        So a model with class weights, or one that gives points, is judged like any other.
        """
        if self._label_line is None:
            return scores
        slope, intercept = self._label_line
        return to_score(slope * self._capped(to_margin(scores, self.link)) + intercept, self._label_link)

    @cached_property
    def expected_outcomes(self) -> Vector:
        """Each row's mean outcome if the original model is right. These are far less noisy than labels."""
        return self.expected(self.scores)

    @cached_property
    def outcomes(self) -> Vector:
        """Each row's label, or its expected outcome where it has none."""
        if self.rates is None:
            return self.expected_outcomes
        return np.where(np.isnan(self.rates), self.expected_outcomes, self.rates)

    @cached_property
    def loss(self) -> Loss:
        own = self.model.loss
        return (
            own if self._label_link == self.link and own.family != "ranking" else Loss.usual(self._label_link)
        )

    @property
    def loss_name(self) -> str:
        name = f"{self.loss.family} deviance" if self.loss.is_for_prices else self.loss.family
        return f"{name} against the original scores" if self._label_line is None else name

    @cached_property
    def _label_link(self) -> Link:
        if self.labels is None or self.link != "identity" or self.model.loss.is_for_prices:
            return self.link
        return "logit" if np.isin(self.labels[~np.isnan(self.labels)], (0, 1)).all() else "identity"

    @cached_property
    def _label_line(self) -> tuple[float, float] | None:
        if self.rates is None or not (weights := self.loss_weights * ~np.isnan(self.rates)).any():
            return None
        return fit_line(self._capped(self.margins), np.nan_to_num(self.rates), weights, self._label_link)

    def _capped(self, margins: Vector) -> Vector:
        """A forest can be certain and wrong, and then almost any change would lower its log loss."""
        return margins.clip(-NEARLY_CERTAIN, NEARLY_CERTAIN) if self._is_saturated else margins

    @cached_property
    def _is_saturated(self) -> bool:
        return not np.array_equal(tamed(self.margins, self.link), self.margins)
