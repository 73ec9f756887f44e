"""A new bundle beside the one in use, on the same rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from msgspec import Struct

from evenscore.core.arrays import Indices, Mask, Vector
from evenscore.core.bundle.manifest import Manifest
from evenscore.core.data.groups import comparison_name
from evenscore.core.metrics.decisions import approval_chances, decide, impact_ratio
from evenscore.core.metrics.histogram import Binned
from evenscore.core.metrics.performance import auc
from evenscore.core.metrics.wasserstein import mid_ranks, score_bias
from evenscore.offline.checks.rows import ScoredRows
from evenscore.offline.search.changes import DriverChange
from evenscore.offline.search.cut_offs import decision_cut_off
from evenscore.offline.search.sample import Sample

Factors = tuple[float, float]
"""The least and the most by which a correction multiplies parts of a feature's effect."""


@dataclass(frozen=True)
class InUse:
    """The bundle in use, with its ``scores`` for a fit's rows. The ``unseen`` did not train its model."""

    manifest: Manifest
    scores: Vector
    unseen: Mask
    factors: Mapping[str, Factors]

    def take(self, which: Indices) -> "InUse":
        return InUse(self.manifest, self.scores[which], self.unseen[which], self.factors)


class Standing(Struct, frozen=True):
    """One bundle's figures. ``accuracy`` is AUC or Gini, and the rest are by group."""

    approved: float
    accuracy: float | None
    impact_ratios: dict[str, float | None]
    w1: dict[str, float]
    limits: dict[str, float]


class DriverMove(Struct, frozen=True):
    """A feature's factors in each bundle, which are None where it is left alone."""

    feature: str
    in_use: Factors | None
    renewed: Factors | None

    @property
    def distance(self) -> float:
        return float(np.abs(np.subtract(self.renewed or (1, 1), self.in_use or (1, 1))).sum())


class Renewal(Struct, frozen=True, kw_only=True):
    """What changes if the new bundle takes the place of ``bundle``.

    Each decides by its own threshold, or, unless both have one, both approve the same share. ``gained`` and
    ``lost`` count the decisions that change, and ``changed`` is their share. Accuracy is ``estimated`` if
    some outcomes are not known, and are taken to be as the model expects.
    """

    bundle: str
    in_use: Standing
    renewed: Standing
    own_thresholds: bool
    accuracy: str
    estimated: bool
    gained: int
    lost: int
    changed: float
    drivers: tuple[DriverMove, ...]


def compare_with(old: InUse, new: Manifest, scored: ScoredRows, changes: Sequence[DriverChange]) -> Renewal:
    """Compare on the rows of ``scored``, for which ``old`` has the scores."""
    sample, both = scored.sample, (old.scores, scored.judged_scores)
    decision = decision_cut_off(scored.cut_offs)
    was, now = (
        approval_chances(own, sample.weights, scored.cut_offs[0].share, sample.favorable) for own in both
    )
    if decision and old.manifest.threshold is not None:
        cuts = old.manifest.threshold, scored.judged_cuts[scored.cut_offs.index(decision)]
        was, now = (
            decide(own, cut, sample.favorable).astype(float) for own, cut in zip(both, cuts, strict=True)
        )
    factors = {each.feature: (each.least, each.most) for each in changes}
    moves = [
        DriverMove(name, old.factors.get(name), factors.get(name)) for name in {**factors, **old.factors}
    ]
    return Renewal(
        bundle=old.manifest.id,
        in_use=_standing(old.manifest, sample, both[0], was, old.unseen),
        renewed=_standing(new, sample, both[1], now, old.unseen),
        own_thresholds=bool(decision) and old.manifest.threshold is not None,
        accuracy="AUC" if sample.link == "logit" else "Gini",
        estimated=sample.labels is None or bool(np.isnan(sample.labels).any()),
        gained=round((now - was).clip(0).sum()),
        lost=round((was - now).clip(0).sum()),
        changed=float(sample.weights @ abs(now - was)),
        drivers=tuple(sorted(moves, key=lambda each: -each.distance)),
    )


def _standing(manifest: Manifest, sample: Sample, scores: Vector, approved: Vector, unseen: Mask) -> Standing:
    ratios, w1 = {}, {}
    for each in sample.groups.sufficient:
        name, weights = comparison_name(each.attribute, each.group), sample.groups.weights(each)
        reference_rate, rate = (approved @ own / own.sum() for own in weights)
        ratios[name] = impact_ratio(rate, reference_rate)
        w1[name] = float(score_bias(scores, *weights, sample.favorable).w1)
    baselines = manifest.reference.baselines if manifest.reference else ()
    limits = {comparison_name(each.attribute, each.group): each.limit for each in baselines}
    return Standing(float(sample.weights @ approved), _accuracy(sample, scores, unseen), ratios, w1, limits)


def _accuracy(sample: Sample, scores: Vector, unseen: Mask) -> float | None:
    weights, outcomes = sample.loss_weights * unseen, sample.outcomes
    if sample.link == "logit":
        return auc(*map(Binned.exactly(scores).histogram, (weights * (1 - outcomes), weights * outcomes)))

    def lift(ranked: Binned) -> float:
        return float((mid_ranks(ranked.histogram(weights)) - 0.5) @ ranked.histogram(weights * outcomes))

    best = lift(Binned.exactly(outcomes))
    return abs(lift(Binned.exactly(scores))) / best if best > 0 else None
