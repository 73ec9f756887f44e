"""Choosing each group's counterfactual: a flip if the model takes the attribute, or else a transport."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from evenscore.core.arrays import Matrix, Vector
from evenscore.core.data.groups import Attribute, Groups, effective_size
from evenscore.core.data.names import find_name, find_value, meaning
from evenscore.core.data.schema import Feature
from evenscore.core.igd.counterfactuals import Flip, Move, Ordering, Transport, standing
from evenscore.core.metrics.intervals import impact_error

_QUANTILES = 100


@dataclass(frozen=True)
class GroupPair:
    """A group and its reference group, as each row's weight in them."""

    attribute: Attribute
    group: str
    group_weights: Vector
    reference_weights: Vector
    has_enough_rows: bool = True

    def impact_error(self, ratio: float, reference_rate: float) -> float:
        """Return the standard error of a disparate impact ratio that is measured on these rows."""
        reference_size, size = (
            effective_size(weights.sum(), float(weights @ weights))
            for weights in (self.reference_weights, self.group_weights)
        )
        return float(impact_error(ratio, reference_rate, reference_size, size))

    def state(self, finding: str) -> str:
        return f"For {self.attribute.name} {self.group!r} against {self.attribute.reference!r}, {finding}"


def group_pairs(groups: Groups) -> Iterator[GroupPair]:
    """List the comparisons that IGD makes. An intersection is left to the attributes that it crosses."""
    attributes = {attribute.name: attribute for attribute in groups.attributes}
    for comparison in groups.comparisons:
        if not (attribute := attributes[comparison.attribute]).parts:
            reference_weights, weights = groups.weights(comparison)
            yield GroupPair(
                attribute, comparison.group, weights, reference_weights, comparison in groups.sufficient
            )


def plan_transport(
    features: Sequence[Feature],
    values: Matrix,
    scores: Vector,
    pair: GroupPair,
    drivers: Sequence[int] | None = None,
) -> Transport:
    """Work out how to carry a group's drivers to the reference group's. With none, every feature moves."""
    columns = drivers or range(len(features))
    moves = (_move(features[column], column, values[:, column], scores, pair) for column in columns)
    return Transport(tuple(move for move in moves if move))


def plan_flip(features: Sequence[Feature], pair: GroupPair) -> Flip | None:
    """Find the attribute among a model's features, if it is there."""
    names = [feature.name for feature in features]
    name = find_name(pair.attribute.name, names)
    if name is None:
        return None
    column = names.index(name)
    group, reference = (_encode(features[column], text) for text in (pair.group, pair.attribute.reference))
    return None if group is None or reference is None else Flip(column, group, reference)


def _encode(feature: Feature, text: str) -> float | None:
    if feature.categories is None:
        number = meaning(text)
        return number if isinstance(number, float) else None
    category = find_value(text, feature.categories)
    return None if category is None else float(feature.categories.index(category))


def _move(feature: Feature, column: int, values: Vector, scores: Vector, pair: GroupPair) -> Move | None:
    """Match a driver's percentiles in the group with those in the reference group."""
    ordering = _ordering(feature, values, scores)
    keys = ordering(values)
    present = np.flatnonzero(~np.isnan(keys))
    order = present[np.argsort(standing(keys[present], scores[present]))]
    group, reference = np.cumsum(pair.group_weights[order]), np.cumsum(pair.reference_weights[order])
    if not (group.any() and reference.any()):
        return None
    cuts = order[group.searchsorted(group[-1] * np.arange(1, _QUANTILES) / _QUANTILES)]
    targets = values[
        order[reference.searchsorted(reference[-1] * (np.arange(_QUANTILES) + 0.5) / _QUANTILES)]
    ]
    changes = np.flatnonzero(np.diff(targets))
    return Move(
        column,
        ordering,
        cuts=tuple(zip(keys[cuts[changes]].tolist(), scores[cuts[changes]].tolist(), strict=True)),
        targets=tuple(targets[[*changes, -1]].tolist()),
    )


def _ordering(feature: Feature, values: Vector, scores: Vector) -> Ordering:
    centred = scores - scores.mean()
    if feature.categories is None:
        present = ~np.isnan(values)
        rising = not present.any() or (values[present] - values[present].mean()) @ centred[present] >= 0
        return Ordering(direction=1.0 if rising else -1.0)
    codes, size = values[values >= 0].astype(np.intp), len(feature.categories)
    means = np.bincount(codes, centred[values >= 0], size) / np.bincount(codes, minlength=size).clip(min=1)
    return Ordering(ranks=tuple(means.argsort(kind="stable").argsort().tolist()))
