"""Warnings about the mistakes that people make in choosing features and rows."""

import re
import warnings
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence

import numpy as np
import polars as pl

from evenscore.core.arrays import Matrix, Vector
from evenscore.core.data.groups import Attribute
from evenscore.core.data.names import fold_name, fold_value, is_named_like_protected
from evenscore.core.data.schema import Feature
from evenscore.core.data.tables import Table
from evenscore.core.errors import EvenscoreWarning, listing
from evenscore.core.metrics.performance import score_auc

_SAMPLE_ROWS = 20_000
_FEWEST_ROWS = 100
_GIVEAWAY = 0.9  # The share of a column's variance that one feature must explain to give it away.
_UNKNOWN_GROUP = re.compile(r"unknown|declin|prefer not|(\bun|not )(disclos|specif|provid|stated|report)")
_IDENTIFIER_NAME = re.compile(r"(?i:(^|[_ ])(id|uuid|key|index|no|number|ssn)$)|[a-z]I[dD]$")


def warn_about(
    table: Table,
    *,
    features: Sequence[Feature],
    values: Matrix,
    labels: Vector | None = None,
    scores: Vector | None = None,
    group_columns: Collection[str] = (),
) -> tuple[str, ...]:
    """Warn of what looks like a mistake, and return the warnings, for the report.

    ``values`` are the table's encoded rows. ``scores`` are those of a model that the user trained.
    """
    hints = list(_protected(features, group_columns))
    count = min(len(values), _SAMPLE_ROWS)
    sample = np.sort(np.random.default_rng(0).choice(len(values), count, replace=False))
    protected = {fold_name(name) for name in group_columns}
    secrets = {name: _largest_class(table.take(sample).texts(name)) for name in group_columns}
    for feature, column in zip(features, values[sample].T, strict=True):
        hints += _doubtful_values(feature, column)
        if count >= _FEWEST_ROWS and fold_name(feature.name) not in protected:
            hints += _giveaways(feature, column, None if labels is None else labels[sample], secrets)
    if count >= _FEWEST_ROWS and features:
        hints += _repeated_rows(values[sample])
    if labels is not None and scores is not None:
        hints += _doubtful_scores(scores[sample], labels[sample])
    return _warned(hints)


def warn_if_undecided(scores: Vector, threshold: float | None) -> tuple[str, ...]:
    """Warn of scores that are all alike, or all on one side of the user's threshold."""
    lowest, highest = np.nanmin(scores), np.nanmax(scores)
    if lowest == highest:
        return _warned(["Every row has the same score, so no group can differ. Check the column or model."])
    if threshold is None or lowest <= threshold < highest:
        return ()
    return _warned(
        [
            f"Scores run from {lowest:g} to {highest:g}, so the threshold {threshold:g} decides "
            "every row alike. Check --threshold."
        ]
    )


def warn_if_backwards(auc: float | None) -> tuple[str, ...]:
    """Warn of the wrong ``--positive``, given an AUC from so many rows that its noise is small."""
    return _warned(() if auc is None else _backwards(auc, margin=0.05))


def warn_if_unknown_is_a_group(attributes: Iterable[Attribute]) -> tuple[str, ...]:
    """Warn of a group that seems to hold the people who gave none."""
    return _warned(
        f"{value!r} is taken as a category of {attribute.name!r}. "
        f"If it means unknown, pass --missing {value!r}."
        for attribute in attributes
        for value in attribute.values
        if not attribute.parts and _UNKNOWN_GROUP.search(fold_value(value))
    )


def warn_if_undated(rows: int) -> tuple[str, ...]:
    return _warned(
        [f"Rows with no --period, which count only in the overall figures: {rows:,}."] if rows else []
    )


def warn_of_no_checks() -> tuple[str, ...]:
    return _warned(
        [
            "On Spark, a bundle's bias is measured and its correction is not checked. For the checks of "
            "directions, proxies, calibration and the target, audit a sample without Spark."
        ]
    )


def _warned(hints: Iterable[str]) -> tuple[str, ...]:
    hints = tuple(hints)
    for hint in hints:
        warnings.warn(hint, EvenscoreWarning, stacklevel=5)
    return hints


def _protected(features: Sequence[Feature], group_columns: Collection[str]) -> Iterator[str]:
    protected = {fold_name(name) for name in group_columns}
    for feature in features:
        if fold_name(feature.name) in protected:
            yield (
                f"The protected column {feature.name!r} is one of the model's features, so every request "
                "must carry it. Train the model without it, unless you may use it when scoring."
            )
        elif is_named_like_protected(feature.name):
            yield (
                f"The feature {feature.name!r} is named like a protected attribute. If you may not use it "
                "when scoring, leave it out with --drop, or train the model without it."
            )


def _doubtful_values(feature: Feature, column: Vector) -> Iterator[str]:
    if np.isnan(column).all():
        yield f"The feature {feature.name!r} is empty in every row that was looked at. Check the export."
    if feature.categories is None:
        return
    if (unseen := float(np.mean(column < 0))) > 0.01:
        yield (
            f"In {unseen:.0%} of rows, {feature.name!r} has a category that the model has not seen. "
            f"It knows {listing(feature.categories, most=8)}. Check the spelling."
        )
    spellings = Counter(map(fold_value, feature.categories))
    if alike := [category for category in feature.categories if spellings[fold_value(category)] > 1]:
        yield (
            f"The categories {listing(alike, most=6)} of {feature.name!r} differ only in case or spaces, "
            "and are kept apart. If they mean the same, spell them alike."
        )


def _giveaways(
    feature: Feature, column: Vector, labels: Vector | None, groups: dict[str, Vector]
) -> Iterator[str]:
    remedy = "leave it out with --drop, or train the model without it."
    if _is_identifier(feature, column):
        yield f"The feature {feature.name!r} looks like an identifier. If it is one, {remedy}"
        return
    bins = _bins(feature, column)
    if labels is not None and _variance_explained(bins, labels) > _GIVEAWAY:
        yield (
            f"The feature {feature.name!r} all but gives away the label, which looks like a leak. "
            f"If it is not known when a person is scored, {remedy}"
        )
    for name, membership in groups.items():
        if _variance_explained(bins, membership) > _GIVEAWAY:
            yield (
                f"The feature {feature.name!r} all but gives away the protected column {name!r}. "
                f"If you may not use that when scoring, {remedy}"
            )


def _is_identifier(feature: Feature, column: Vector) -> bool:
    present = column[~np.isnan(column)]
    distinct = len(np.unique(present))
    if feature.categories is not None:
        return distinct > len(column) / 2
    if distinct < 0.95 * len(column) or (present % 1).any():
        return False
    counts_rows = bool((np.diff(present) > 0).all()) or np.ptp(present) < 1.05 * len(present)
    return bool(counts_rows or _IDENTIFIER_NAME.search(feature.name))


def _largest_class(texts: pl.Series) -> Vector:
    commonest = texts.drop_nulls().mode().min()
    return texts.eq_missing(commonest).cast(pl.Float64).to_numpy()


def _bins(feature: Feature, column: Vector) -> Vector:
    """Keep categories and few values as they are, and cut other numbers at their quantiles."""
    present = column[~np.isnan(column)]
    count = min(64, len(column) // 8)
    if feature.categories is not None or len(np.unique(present)) <= count:
        return column
    edges = np.quantile(present, np.linspace(0, 1, count))
    return np.where(np.isnan(column), np.nan, np.searchsorted(edges, column))


def _variance_explained(bins: Vector, target: Vector) -> float:
    """Predict each row's target by the mean of the other rows in its bin, and return R²."""
    known = ~np.isnan(target)
    target = target[known]
    if len(target) < _FEWEST_ROWS or not np.ptp(target):
        return 0.0
    codes = np.unique(bins[known], return_inverse=True)[1]
    others = np.bincount(codes)[codes] - 1
    means = (np.bincount(codes, target)[codes] - target) / np.maximum(others, 1)
    return float(1 - np.mean((target - np.where(others, means, target.mean())) ** 2) / target.var())


def _repeated_rows(sample: Matrix) -> Iterator[str]:
    """Find copies of rows, where features are so fine that different people hardly ever look alike."""

    def repeats(rows: Matrix) -> float:
        return 1 - pl.DataFrame(rows, orient="row").n_unique() / len(rows)

    if (share := repeats(sample)) > 0.2 and repeats(
        np.random.default_rng(0).permuted(sample, axis=0)
    ) < 0.001:
        yield (
            f"{share:.0%} of the rows repeat another row, so held-out rows will look like training rows and "
            "intervals will be too narrow. Remove the copies, or name the column of people with --id."
        )


def _doubtful_scores(scores: Vector, labels: Vector) -> Iterator[str]:
    """Notice a classifier that predicts the other class, or does as well as it does on rows that it knows."""
    known = ~np.isnan(labels + scores)
    scores, labels = scores[known], labels[known]
    if not np.isin(labels, (0, 1)).all() or (auc := score_auc(scores, labels)) is None:
        return
    yield from _backwards(auc, margin=3 / np.sqrt(12 * len(labels) * labels.var()))  # Three standard errors.
    if len(labels) < _FEWEST_ROWS or scores.min() < 0 or scores.max() > 1:
        return
    errors = np.sum((labels - scores) ** 2)
    expected = np.sum(scores * (1 - scores))
    noise = np.sqrt(np.sum(scores * (1 - scores) * (1 - 2 * scores) ** 2))
    guessing = len(labels) * labels.var()
    if errors < 0.02 * guessing or errors < min(0.75 * expected, expected - 4 * noise, 0.6 * guessing):
        yield (
            "These look like the model's training rows: it predicts their labels better than its own "
            "probabilities expect, or almost perfectly. Use holdout rows that it has not seen, since bias "
            "and accuracy on training rows mislead."
        )


def _backwards(auc: float, *, margin: float) -> Iterator[str]:
    if auc < 0.5 - margin:
        yield (
            f"AUC is {auc:.2f}: the score falls as --positive becomes likelier, so it seems to predict the "
            "other class. Give that one as --positive, and check --favorable."
        )
