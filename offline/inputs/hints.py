"""The mistakes that people make in choosing a model, its features and its rows: refusals and warnings."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence

import numpy as np
import polars as pl

from evenscore.core.arrays import Matrix, Vector
from evenscore.core.data.group_spec import unknown_notes
from evenscore.core.data.names import fold_name, fold_value, is_named_like_protected
from evenscore.core.data.schema import Feature
from evenscore.core.data.tables import Table
from evenscore.core.errors import InputError, listing, warn
from evenscore.core.metrics.performance import score_auc
from evenscore.core.models.model import Model
from evenscore.offline.inputs.columns import Columns

_SAMPLE_ROWS = 20_000
_FEWEST_ROWS = 100
_GIVEAWAY = 0.9  # The share of a column's variance that one feature must explain to give it away.
_LEVEL_FACTOR = 1.5  # How far the sum of a model's prices may be from that of the outcomes.
_IDENTIFIER_NAME = re.compile(r"(?i:(^|[_ ])(id|uuid|key|index|no|number|ssn)$)|[a-z]I[dD]$")


def warn_about(
    table: Table,
    columns: Columns,
    *,
    features: Sequence[Feature],
    values: Matrix,
    labels: Vector | None = None,
    scores: Vector | None = None,
    model: Model | None = None,
) -> tuple[str, ...]:
    """Warn of what looks like a mistake, and return the warnings, for the report.

    ``values`` are the table's encoded rows. ``scores`` are the user's own, from a column or their ``model``.
    """
    if labels is not None and scores is not None:
        check_scores(table, columns, scores, labels, model)
    group_columns = columns.groups.protected
    protected = set(map(fold_name, group_columns))
    hints = list(_protected(features, protected))
    count = min(len(values), _SAMPLE_ROWS)
    sample = np.sort(np.random.default_rng(0).choice(len(values), count, replace=False))
    secrets = {name: _largest_class(table.take(sample).texts(name)) for name in group_columns}
    for feature, column in zip(features, values[sample].T, strict=True):
        hints += _doubtful_values(feature, column)
        if count >= _FEWEST_ROWS and fold_name(feature.name) not in protected:
            hints += _giveaways(feature, column, None if labels is None else labels[sample], secrets)
    if count >= _FEWEST_ROWS and features:
        hints += [hint for hint in _repeated_rows(values[sample]) if not columns.id_column(table)]
    if labels is not None and scores is not None:
        hints += _training_rows(scores[sample], labels[sample])
    return (*unknown_notes(table, columns.groups), *warned(*hints))


def check_scores(table: Table, columns: Columns, scores: Vector, labels: Vector, model: Model | None) -> None:
    """Refuse scores that rank backwards, and rates or prices that are not on their labels' level."""
    known = np.flatnonzero(~np.isnan(labels + scores))
    exposures = columns.exposures(table)
    exposures = np.ones(len(table)) if exposures is None else exposures
    some = np.random.default_rng(0).choice(known, min(len(known), _SAMPLE_ROWS), replace=False)
    ranks = [pl.Series(own[some]).rank().to_numpy() for own in (scores, labels / exposures)]
    if len(some) and all(map(np.ptp, ranks)) and np.corrcoef(np.array(ranks))[0, 1] < -3 / np.sqrt(len(some)):
        if not np.isin(labels[known], (0, 1)).all():
            raise InputError(
                f"The score falls as {columns.label!r} rises, so it does not predict it. Give the --label "
                "that it predicts, or none."
            )
        raise InputError(
            f"AUC is {score_auc(scores[known], labels[known]):.2f}: the score falls as {columns.label!r} "
            f"becomes likelier to be {columns.positive or '1'!r}, so it predicts the other class. Give that "
            "one as --positive, and say with --favorable whether a high or a low score is then good for a "
            "person."
        )
    if model and model.loss.is_for_prices and len(known):
        weights = table.numbers(columns.groups.weight)[known] if columns.groups.weight else 1.0
        _check_level(columns, weights * labels[known], (weights * (scores * exposures)[known]).sum())


def _check_level(columns: Columns, outcomes: Vector, expected: float) -> None:
    total, noise = outcomes.sum(), 4 * outcomes.std() * np.sqrt(len(outcomes))
    if abs(total - expected) > noise and not total / _LEVEL_FACTOR < expected < total * _LEVEL_FACTOR:
        remedy = (
            "If the label is already a rate, give the exposure as --weight. If the model allows for the "
            "exposure itself, leave out --exposure."
            if columns.exposure
            else "If it predicts a rate, or was trained with an offset, name the column with --exposure."
        )
        raise InputError(
            f"The model expects {columns.label!r} to total {expected:,.5g}, and it totals {total:,.5g}. "
            f"{remedy} An XGBoost model that was trained with a base_margin also needs "
            "`set_param('base_score', 1)` on its booster."
        )


def warn_if_undecided(scores: Vector, threshold: float | None) -> tuple[str, ...]:
    """Warn of scores that are all alike, or all on one side of the user's threshold."""
    lowest, highest = np.nanmin(scores), np.nanmax(scores)
    if lowest == highest:
        return warned("Every row has the same score, so no group can differ. Check the column or model.")
    if threshold is None or lowest <= threshold < highest:
        return ()
    spread = f"Scores run from {lowest:g} to {highest:g}"
    return warned(f"{spread}, so the threshold {threshold:g} decides every row alike. Check --threshold.")


def warned(*hints: str) -> tuple[str, ...]:
    """Warn, and return the warnings for the report."""
    for hint in hints:
        warn(hint)
    return hints


def _protected(features: Sequence[Feature], protected: Collection[str]) -> Iterator[str]:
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

    share = repeats(sample)
    if share > 0.2 and repeats(np.random.default_rng(0).permuted(sample, axis=0)) < 0.001:
        yield (
            f"{share:.0%} of the rows repeat another row, so held-out rows will look like training rows and "
            "intervals will be too narrow. Remove the copies, or name the column of people with --id."
        )


def _training_rows(scores: Vector, labels: Vector) -> Iterator[str]:
    """Notice a classifier that does as well as it does on rows that it knows."""
    known = ~np.isnan(labels + scores)
    scores, labels = scores[known], labels[known]
    if len(labels) < _FEWEST_ROWS or set(labels) != {0, 1} or scores.min() < 0 or scores.max() > 1:
        return
    errors = np.sum((labels - scores) ** 2)
    expected = np.sum(scores * (1 - scores))
    noise = np.sqrt(np.sum(scores * (1 - scores) * (1 - 2 * scores) ** 2))
    guessing = len(labels) * labels.var()
    if errors < 0.02 * guessing or errors < min(0.75 * expected, expected - 4 * noise, 0.6 * guessing):
        yield (
            "These look like the model's training rows: it predicts their labels almost perfectly, or better "
            "than its own probabilities expect, as only an over-cautious model does on new rows. Bias and "
            "accuracy on training rows mislead, so use rows that it has not seen."
        )
