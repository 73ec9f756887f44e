"""Which features a correction may read, and which of them drive the bias."""

from collections.abc import Collection

import numpy as np

from evenscore.core.arrays import Vector
from evenscore.core.data.groups import Groups
from evenscore.core.data.names import find_name, fold_name, several
from evenscore.core.errors import InputError, listing
from evenscore.offline.measure.explanations import Driver, Explanation, explain, select_drivers
from evenscore.offline.options import FitOptions
from evenscore.offline.search.sample import Sample

_MOST_VALUES = 150
_MOST_MISTAKES = 0.02  # As a share of the group, or of everyone else if they are fewer.


def adjustable_columns(sample: Sample, options: FitOptions, barred: Collection[str]) -> list[int]:
    """List the features that are not frozen, ``barred`` for their role, or an indicator of a group."""
    names, frozen = [feature.name for feature in sample.model.features], several(options.freeze)
    if unknown := [name for name in frozen if find_name(name, names) is None]:
        raise InputError(f"--freeze names {listing(unknown)}, and the features are {listing(names)}.")
    fixed = {fold_name(name) for name in (*frozen, *barred)}
    free = [
        column
        for column, name in enumerate(names)
        if fold_name(name) not in fixed and not _is_indicator(sample.rows.values[:, column], sample.groups)
    ]
    if options.method != "paper":
        return free
    if numeric := [column for column in free if sample.model.features[column].categories is None]:
        return numeric
    raise InputError("--search paper transforms numeric features, and none is free. Use --search default.")


def rank_drivers(
    sample: Sample, options: FitOptions, among: Collection[int]
) -> tuple[tuple[Explanation, ...], tuple[Driver, ...]]:
    """Explain the bias of all the features, and pick the drivers from those that may be adjusted."""
    explanations = explain(
        sample.model,
        sample.rows.values,
        sample.groups,
        sample.favorable,
        method=options.explainer,
        segments=sample.segments,
        budget=options.explain_budget,
        unseen=sample.rows.unseen,
        seed=options.seed,
    )
    limits = {"thresholds": options.driver_thresholds, "top": options.top, "most": int(options.drivers)}
    return explanations, select_drivers(explanations, among=among, **limits)  # type: ignore[arg-type]


def _is_indicator(values: Vector, groups: Groups) -> bool:
    """Say whether a feature's value tells who is in some group, as ``sex_female`` does."""
    if len(np.unique(values[:5000])) > min(_MOST_VALUES, len(values) / 10):
        return False
    cells = np.unique(values, return_inverse=True)[1]
    for attribute in groups.attributes:
        masses = np.array(
            [np.bincount(cells, own) for own in groups.membership.T[groups.columns(attribute.name)]]
        )
        others = masses.sum(axis=0) - masses
        mistakes = np.minimum(masses, others).sum(axis=1)
        enough = groups.members[groups.columns(attribute.name)] >= 10
        if (enough & (mistakes < _MOST_MISTAKES * np.minimum(masses.sum(axis=1), others.sum(axis=1)))).any():
            return True
    return False
