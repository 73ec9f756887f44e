"""Measuring a candidate's scores on rows that did not help to find it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from scipy.special import expit, logit

from evenscore.core.arrays import Indices, Matrix, Vector
from evenscore.core.data.groups import comparison_name, standard_error
from evenscore.core.metrics.performance import auc
from evenscore.offline.search.cut_offs import Aim, CutOff, ratio_cut_offs, watched_cut_offs
from evenscore.offline.search.frontier import Outcome
from evenscore.offline.search.sample import Sample
from evenscore.offline.search.target import Limit, Target

MOST_HARM = 0.02
"""How far a group's impact ratio may fall below the lesser of parity and what it was."""

_SMOOTHING = 0.2  # In log-odds of the percentile.
_SMALL_GROUP = 100  # A group of so many people counts half, since its gap is largely noise.
_TINY = 1e-12
_COSTS: tuple[Literal["cost", "expected cost"], ...] = "cost", "expected cost"


def gap_weights(sample: Sample) -> Matrix:
    """Shape (segments, comparisons): how much the square of each gap counts."""
    least = sample.sizes[sample.pairs].min(axis=-1)
    return np.asarray(sample.segment_weights[:, None] * least / (least + _SMALL_GROUP))


class _Ranked:
    """Scores in ascending order. Each row has the ``place`` of its score among the distinct ones."""

    def __init__(self, scores: Vector, sample: Sample) -> None:
        self.scores, self._sample = scores, sample
        self.support, self.places = np.unique(scores, return_inverse=True)
        self._mass = self.total(sample.weights)
        below = np.cumsum(self._mass) - self._mass
        self._ahead = below if sample.favorable == "low" else 1 - below - self._mass

    def total(self, weights: Vector) -> Vector:
        return np.asarray(np.bincount(self.places, weights, len(self.support)), float)

    def chances(self, share: float) -> Vector:
        """Give each row's chance of approval when the best are approved: 0 or 1, except in a tie."""
        chances = (share - self._ahead) / np.maximum(self._mass, _TINY)
        return np.asarray(chances.clip(0, 1).round(6)[self.places])

    def decisions(self, share: float) -> Vector:
        """Give the decisions of a threshold, which has to treat tied rows alike."""
        return (self.chances(share) >= 0.5).astype(float)

    def soft_chances(self, share: float) -> Vector:
        """Approve the rows near the cut-off in part, which makes a gap less noisy."""
        return np.asarray(expit((logit(share) - self._log_odds) / _SMOOTHING)[self.places])

    @cached_property
    def _log_odds(self) -> Vector:
        return np.asarray(logit((self._ahead + self._mass / 2).clip(_TINY, 1 - _TINY)))

    def lift(self, outcomes: Vector) -> tuple[float, Vector]:
        """Give the covariance of outcomes and percentiles, a multiple of Gini, and each row's influence."""
        weights = self._sample.loss_weights
        centred = outcomes - weights @ outcomes
        mass, sums = self.total(weights), self.total(weights * centred)
        ranks, above = np.cumsum(mass) - mass / 2 - 0.5, sums / 2 - np.cumsum(sums)
        value = float(sums @ ranks)
        return value, weights * (centred * ranks[self.places] + above[self.places] - 2 * value)

    @cached_property
    def gaps(self) -> list[list[Vector]]:
        """For each segment and comparison, the difference of the two distribution functions."""
        sample = self._sample
        return [[self.total(sample.contrast(pair)).cumsum()[:-1] for pair in own] for own in sample.pairs]

    def distances(self, support: Vector) -> Vector:
        """Give each comparison's W1, averaged over the segments, with the scores moved to ``support``."""
        steps = np.abs(np.diff(support))
        return np.asarray(
            self._sample.segment_weights @ [[abs(gap) @ steps for gap in own] for own in self.gaps]
        )

    @cached_property
    def biases(self) -> Vector:
        return self.distances(self.support)

    @property
    def rank_biases(self) -> Vector:
        return self.distances(self._ahead + self._mass / 2)

    def bias_influence(self, comparison: int) -> Vector:
        sample, influence = self._sample, np.zeros(len(self.scores))
        for weight, pairs, gaps in zip(sample.segment_weights, sample.pairs, self.gaps, strict=True):
            heights = np.append(0, (np.sign(gaps[comparison]) * np.diff(self.support)).cumsum())[self.places]
            reference, group = (
                mass * (heights - mass @ heights) for mass in map(sample.mass, pairs[comparison])
            )
            influence += weight * (reference - group)
        return influence


@dataclass(frozen=True)
class Evaluator:
    """Measures any scores for one sample's rows against the original's, at the same shares approved."""

    sample: Sample
    cut_offs: Sequence[CutOff]
    target: Target

    def outcome(self, scores: Vector, aim: Aim) -> Outcome:
        sample, new = self.sample, _Ranked(scores, self.sample)
        chances = new.chances if sample.is_tied else new.soft_chances
        rates = np.array([sample.masses @ chances(share) for share in aim.shares])
        gaps = rates[:, sample.pairs[..., 0]] - rates[:, sample.pairs[..., 1]]
        squares = (gaps if aim.two_sided else gaps.clip(0)) ** 2 * self._gap_weights
        measured, expected = self._gini_losses(new)
        loss, expected_loss = self._losses(new)
        return Outcome(
            gap=float(squares.sum(axis=(1, 2)) @ aim.weights) ** 0.5,
            impact_ratio=float(self._ratios(new.chances(self.cut_offs[0].share)).min()),
            bias=float(new.biases.max()),
            biases=tuple(new.biases.tolist()),
            rank_bias=float(new.rank_biases.max()),
            auc=self._auc(new),
            gini=abs(self._lifts[0][0] * (1 - measured.corrected) / (self._best_lift or 1)),
            gini_loss=measured.corrected,
            expected_gini_loss=expected.corrected,
            loss=float(sample.loss_weights @ loss),
            departure=float(sample.loss_weights @ (expected_loss - self._original_losses[1])),
            fairness_limits=tuple(self._fairness_limits(new)),
            cost_limits=tuple(self._cost_limits((measured, expected), (loss, expected_loss))),
        )

    def limits(self, scores: Vector) -> list[Limit]:
        """Measure every limit of the target."""
        new = _Ranked(scores, self.sample)
        return [*self._fairness_limits(new), *self._cost_limits(self._gini_losses(new), self._losses(new))]

    def keeps_decisions(self, scores: Vector, aim: Aim) -> bool:
        new = _Ranked(scores, self.sample)
        return all((new.decisions(share) == self._original.decisions(share)).all() for share in aim.shares)

    def harms(self, scores: Vector) -> list[Limit]:
        """Measure each group's impact ratio at each cut-off, against the least that leaves it unharmed."""
        new, limits = _Ranked(scores, self.sample), []
        for cut_off in watched_cut_offs(self.cut_offs):
            before, after = self._original.chances(cut_off.share), new.chances(cut_off.share)
            ratios = zip(
                self._names, self.sample.overall_pairs, self._ratios(before), self._ratios(after), strict=True
            )
            for name, pair, was, now in ratios:
                floor, error = min(was, 1) - MOST_HARM, 0.0
                if now < floor:
                    paired = self._ratio_influence(before, pair) if was < 1 else 0
                    error = self._error(self._ratio_influence(after, pair) - paired)
                measure = self._ratio_name(cut_off)
                limits.append(Limit(name, measure, was, now, floor, error, "floor"))
        return limits

    def _fairness_limits(self, new: _Ranked) -> Iterator[Limit]:
        target, old = self.target, self._original
        if not self._names:
            return
        # Each limit on W1 comes with the share of the original's bias, and so of its noise, that is in it.
        bounds = [] if target.max_bias is None else [(target.max_bias, 0.0)]
        if target.bias_cut is not None:
            bounds.append(((1 - target.bias_cut) * old.biases.max(), 1 - target.bias_cut))
        for bound, kept in bounds:
            for place, name in enumerate(self._names):
                error = self._error(new.bias_influence(place) - kept * self._bias_influence)
                yield Limit(name, "W1", old.biases[place], new.biases[place], bound, error)
        if target.min_impact_ratio is None:
            return
        for cut_off in ratio_cut_offs(self.cut_offs):
            # The ratio must owe nothing to ties that make a threshold approve more than its share.
            by_lot, decided = new.chances(cut_off.share), new.decisions(cut_off.share)
            before = self._ratios(old.chances(cut_off.share))
            after = np.minimum(self._ratios(by_lot), self._ratios(decided))
            measure = self._ratio_name(cut_off)
            for name, pair, was, now in zip(
                self._names, self.sample.overall_pairs, before, after, strict=True
            ):
                error = self._error(self._ratio_influence(decided, pair))
                yield Limit(name, measure, was, now, target.min_impact_ratio, error, "floor")

    def _cost_limits(self, gini_losses: Sequence[Limit], losses: Sequence[Vector]) -> Iterator[Limit]:
        """Limit each cost as the labels show it, and as it is expected if the original model is right."""
        weights, kinds = self.sample.loss_weights, slice(self.sample.labels is None, None)
        if self.target.max_gini_loss is not None:
            yield from gini_losses[kinds]
        if (most := self.target.max_loss_increase) is None:
            return
        # Expected outcomes have no noise, so their own loss is too small to be the yardstick.
        whole = float(weights @ self._original_losses[0]) or 1
        for kind, old, new in list(zip(_COSTS, self._original_losses, losses, strict=True))[kinds]:
            rise = float(weights @ (new - old))
            error = self._error(weights * (new - old - rise)) / whole
            measure = self._cost_name(f"rise in {self.sample.loss_name}", kind)
            yield Limit("Loss", measure, 0, rise / whole, most, error, kind)

    def _gini_losses(self, new: _Ranked) -> list[Limit]:
        limits, most = [], self.target.max_gini_loss or 0
        outcomes = self.sample.outcomes, self.sample.expected_outcomes
        for kind, own, (was, old_influence) in zip(_COSTS, outcomes, self._lifts, strict=True):
            now, influence = new.lift(own)
            kept = now / was if was else 1.0
            error = self._error(influence - kept * old_influence) / (abs(was) or 1)
            limits.append(
                Limit("Gini", self._cost_name("loss of Gini", kind), 0, 1 - kept, most, error, kind)
            )
        return limits

    def _losses(self, new: _Ranked) -> list[Vector]:
        sample, scores = self.sample, self.sample.expected(new.scores)
        return [sample.loss.deviance(own, scores) for own in (sample.outcomes, sample.expected_outcomes)]

    def _cost_name(self, cost: str, kind: str) -> str:
        is_filled = kind == "cost" and self.sample.labels is not None and np.isnan(self.sample.labels).any()
        return f"{cost} (taking unknown outcomes as expected)" if is_filled else cost

    def _ratio_name(self, cut_off: CutOff) -> str:
        sample = self.sample
        priced = sample.model.loss.is_for_prices or sample.exposures is not None
        if priced and sample.favorable == "low" and not cut_off.given:
            return f"share among the cheapest {cut_off.share:.0%}, over the reference's"
        return f"impact ratio, approving {cut_off.share:.0%}"

    def _auc(self, new: _Ranked) -> float | None:
        labels, weights = self.sample.labels, self.sample.weights
        if labels is None or not np.isin(labels[~np.isnan(labels)], (0, 1)).all():
            return None
        return auc(new.total(weights * (labels == 0)), new.total(weights * (labels == 1)))

    def _ratios(self, chances: Vector) -> Vector:
        """Give each comparison's impact ratio. It is 1 where no one in the reference group is approved."""
        reference, group = (self.sample.masses @ chances)[self.sample.overall_pairs].T
        return np.asarray(np.divide(group, reference, out=np.ones(len(group)), where=reference > 0))

    def _ratio_influence(self, chances: Vector, pair: Indices) -> Vector:
        reference, group = map(self.sample.mass, pair)
        below, above = max(float(reference @ chances), _TINY), group @ chances
        return np.asarray((group * (chances - above) - above / below * reference * (chances - below)) / below)

    def _error(self, influence: Vector) -> float:
        return standard_error(influence, self.sample.groups.people)

    @cached_property
    def _original(self) -> _Ranked:
        return _Ranked(self.sample.scores, self.sample)

    @cached_property
    def _names(self) -> list[str]:
        return [comparison_name(each.attribute, each.group) for each in self.sample.groups.comparisons]

    @cached_property
    def _gap_weights(self) -> Matrix:
        return gap_weights(self.sample)

    @cached_property
    def _lifts(self) -> list[tuple[float, Vector]]:
        return [self._original.lift(own) for own in (self.sample.outcomes, self.sample.expected_outcomes)]

    @cached_property
    def _best_lift(self) -> float:
        return _Ranked(self.sample.outcomes, self.sample).lift(self.sample.outcomes)[0]

    @cached_property
    def _original_losses(self) -> list[Vector]:
        return self._losses(self._original)

    @cached_property
    def _bias_influence(self) -> Vector:
        return self._original.bias_influence(int(self._original.biases.argmax()))
