"""Figures from plain arrays, in the form of ``sklearn.metrics`` and ``fairlearn.metrics``."""

from itertools import combinations
from math import nan
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from evenscore.core.arrays import Vector
from evenscore.core.data.group_spec import ANY_GROUP, GroupSpec, read_groups
from evenscore.core.data.groups import MIN_GROUP_SIZE, Groups
from evenscore.core.data.schema import Favorable, favorable_sign
from evenscore.core.data.tables import Table, as_table
from evenscore.core.errors import InputError, listing, warn
from evenscore.core.metrics import decisions, wasserstein
from evenscore.core.metrics.decisions import approval_rates, share_approved
from evenscore.core.metrics.tally import Tally
from evenscore.offline.measure.request import BiasRequest
from evenscore.offline.measure.results import BiasReport
from evenscore.offline.measure.tally import tally

_GROUP, _WEIGHT = "sensitive_features", "sample_weight"


def w1_bias(
    y_true: ArrayLike | None,
    y_score: ArrayLike,
    *,
    sensitive_features: ArrayLike,
    reference: object = None,
    sample_weight: ArrayLike | None = None,
    min_group_size: int = MIN_GROUP_SIZE,
) -> float:
    """Measure how far, on average, one group's scores must move to match another's.

    This is the Wasserstein-1 distance, in units of the score: the largest of any comparison, or NaN if there
    is none to make. ``measure_bias`` also gives its parts and its interval.

    Parameters
    ----------
    y_true : array-like or None
        Not used. It is here because scikit-learn and fairlearn pass it to every metric.
    y_score : array-like of shape (rows,)
        The scores. A row whose score is NaN is left out.
    sensitive_features : array-like of shape (rows,)
        Each row's group. A row whose group is missing is in no comparison.
    reference : value, optional
        The group that the others are compared with. By default, every pair of groups is compared.
    sample_weight : array-like of shape (rows,), optional
        The rows' weights.
    min_group_size : int, default 30
        A group with fewer rows is left out, with a warning.

    Examples
    --------
    >>> scores, sex = [0.75] * 50 + [0.5] * 50, ["male"] * 50 + ["female"] * 50
    >>> round(evenscore.w1_bias(None, scores, sensitive_features=sex), 3)
    0.25
    """
    found, pairs = _compare(y_score, sensitive_features, reference, sample_weight, min_group_size)
    return max((wasserstein.bias_on_support(found.support, *pair, "high").w1 for pair in pairs), default=nan)


def rank_w1(
    y_true: ArrayLike | None,
    y_score: ArrayLike,
    *,
    sensitive_features: ArrayLike,
    reference: object = None,
    sample_weight: ArrayLike | None = None,
    min_group_size: int = MIN_GROUP_SIZE,
) -> float:
    """Measure W1 between the groups' percentiles. Unlike W1, it does not fall when scores bunch together.

    The result is the largest of any comparison, from 0 to 1, or NaN if there is none to make.

    Parameters
    ----------
    y_true, y_score, sensitive_features, reference, sample_weight, min_group_size
        As for `w1_bias`.

    Examples
    --------
    >>> scores, sex = [0.75] * 50 + [0.5] * 50, ["male"] * 50 + ["female"] * 50
    >>> round(evenscore.rank_w1(None, scores, sensitive_features=sex), 3)
    0.5
    """
    found, pairs = _compare(y_score, sensitive_features, reference, sample_weight, min_group_size)
    return max((wasserstein.rank_w1(found.scores, *pair) for pair in pairs), default=nan)


def impact_ratio(
    y_true: ArrayLike | None,
    y_score: ArrayLike,
    *,
    sensitive_features: ArrayLike,
    favorable: Favorable,
    reference: object = None,
    threshold: float | None = None,
    approval_rate: float | None = None,
    sample_weight: ArrayLike | None = None,
    min_group_size: int = MIN_GROUP_SIZE,
) -> float:
    """Divide a group's approval rate by its reference group's, and return the lowest such ratio.

    Without a `reference`, that is the lowest rate over the highest. It is NaN if there is no comparison to
    make, or nobody in the reference group is approved.

    Parameters
    ----------
    y_true, y_score, sensitive_features, reference, sample_weight, min_group_size
        As for `w1_bias`.
    favorable : {"high", "low"}
        Whether a high or a low score is good for the person.
    threshold : float, optional
        The score that decides. Left out, it is 0.5, for probabilities and for decisions given as 0 and 1.
    approval_rate : float, optional
        In place of a threshold, approve this share of all the rows. Tied rows share a decision.

    Examples
    --------
    >>> scores, sex = [0.75] * 75 + [0.25] * 25, ["male"] * 50 + ["female"] * 50
    >>> evenscore.impact_ratio(None, scores, sensitive_features=sex, favorable="high")
    0.5
    """
    favorable_sign(favorable)
    BiasRequest(favorable=favorable, threshold=threshold, approval_rate=approval_rate)
    found, pairs = _compare(y_score, sensitive_features, reference, sample_weight, min_group_size)
    if threshold is None and approval_rate is None and ((found.support < 0) | (found.support > 1)).any():
        raise InputError("The scores are not probabilities, so give --threshold or --approval-rate.")

    def rate(mass: Vector) -> float:
        if approval_rate is not None:
            return float(approval_rates(mass, found.scores, approval_rate, favorable))
        return share_approved(found.support, mass, 0.5 if threshold is None else threshold, favorable)

    rates = [(rate(group), rate(first)) for first, group in pairs]
    ratios = (decisions.impact_ratio(*(sorted(pair) if reference is None else pair)) for pair in rates)
    return min((ratio for ratio in ratios if ratio is not None), default=nan)


def measure_bias(
    y_score: ArrayLike,
    *,
    sensitive_features: ArrayLike,
    reference: object,
    favorable: Favorable,
    threshold: float | None = None,
    approval_rate: float | None = None,
    confidence: float = 0.95,
    sample_weight: ArrayLike | None = None,
    min_group_size: int = MIN_GROUP_SIZE,
) -> BiasReport:
    """Measure each group's W1 with its parts and its interval, and the figures to read beside it.

    The result's ``comparisons`` has an entry for each group, and ``worst`` the one with the largest ``w1``.

    Parameters
    ----------
    y_score, sensitive_features, favorable, threshold, approval_rate, sample_weight
        As for `impact_ratio`.
    confidence : float, default 0.95
        The level of the intervals.
    reference : value
        The group that the others are compared with.
    min_group_size : int, default 30
        A group with fewer rows is "insufficient data".

    Examples
    --------
    >>> scores, sex = [0.75] * 50 + [0.5] * 50, ["male"] * 50 + ["female"] * 50
    >>> found = evenscore.measure_bias(scores, sensitive_features=sex, reference="male", favorable="high")
    >>> bias = found.worst
    >>> bias.group, round(bias.positive, 3), round(bias.negative, 3), bias.low > 0
    ('female', 0.25, 0.0, True)
    """
    request = BiasRequest(
        favorable=favorable, threshold=threshold, approval_rate=approval_rate, level=confidence
    )
    scores, table = _read(y_score, sensitive_features, sample_weight)
    counted = tally(scores, _groups(table, reference, min_group_size))
    return request.measure(lambda _: counted).bias


def _compare(
    scores: Any, groups: Any, reference: object, weights: Any, min_group_size: int
) -> tuple[Tally, list[tuple[Vector, Vector]]]:
    """Return the scores' distributions, and each comparison's two. A slice of the rows may lack a group."""
    scores, table = _read(scores, groups, weights)
    read = _groups(table, ANY_GROUP, min_group_size)
    counted, (attribute,) = tally(scores, read), read.attributes
    found = [counted.overall[column] for column in range(len(attribute.values))]
    enough = [round(min(each.rows, each.people)) >= min_group_size for each in found]
    if small := [value for value, large in zip(attribute.values, enough, strict=True) if not large]:
        warn(f"The groups {listing(small)} have fewer than {min_group_size:,} rows, and are left out.")
    pairs = list(combinations(np.flatnonzero(enough), 2))
    if reference is not None:
        first = attribute.find(str(reference))
        pairs = [
            (one, other) if one == first else (other, one) for one, other in pairs if first in (one, other)
        ]
    if not pairs:
        wanted = "" if reference is None else f" with {reference!r}"
        warn(
            f"No two of the groups {listing(attribute.values)} can be compared{wanted}, so the result is NaN."
        )
    return counted.everyone, [(found[one].scores, found[other].scores) for one, other in pairs]


def _read(scores: Any, groups: Any, weights: Any) -> tuple[Vector, Table]:
    given = {"y_score": scores, _GROUP: groups} | ({} if weights is None else {_WEIGHT: weights})
    columns = [_column(name, values) for name, values in given.items()]
    if len(set(map(len, columns))) > 1:
        lengths = ", ".join(f"`{column.name}` {len(column):,}" for column in columns)
        raise InputError(f"The arrays need one entry for each row, and their lengths differ: {lengths}.")
    table = Table(pl.DataFrame(columns))
    return table.numbers("y_score", role="`y_score`"), table


def _column(name: str, values: Any) -> pl.Series:
    array = np.asarray(values, dtype=object if isinstance(values, list | tuple) else None)
    if array.ndim == 0 or array.size != len(array):
        advice = " Of `predict_proba`, give one column." if name == "y_score" else ""
        raise InputError(f"`{name}` has the shape {array.shape}. Give one value for each row.{advice}")
    return as_table(array.reshape(-1, 1)).frame.to_series().alias(name)


def _groups(table: Table, reference: object, min_group_size: int) -> Groups:
    weight = _WEIGHT if table.has(_WEIGHT) else None
    return read_groups(table, GroupSpec.of(_GROUP, reference, weight=weight, min_group_size=min_group_size))
