"""Finding what a model server takes while a bundle is made, so that no live request is the first to try."""

from collections.abc import Callable, Collection, Sequence
from typing import TypeAlias

import numpy as np

from evenscore.core.arrays import Matrix, Vector
from evenscore.core.data.schema import Feature, Rows
from evenscore.core.data.tables import Table
from evenscore.core.errors import InputError, UpstreamError, UpstreamTimeoutError, as_written, listing, warn
from evenscore.core.models.features import header_for, offered_columns
from evenscore.core.models.trials import Features, Trials, are_same, readings, text_feature
from evenscore.core.models.upstream.client import UnreachableError
from evenscore.core.models.upstream.endpoint import RowsRefusedError
from evenscore.core.models.upstream.protocols import Tensor

Send: TypeAlias = Callable[[Features, Matrix, Sequence[str], int], Vector]
"""Scores encoded rows as some features, with at most so many rows in a call."""


def explore(
    send: Send,
    table: Table,
    not_features: Collection[str],
    declared: Sequence[Tensor],
    batch_rows: int,
    *,
    may_truncate: bool,
) -> tuple[Features, Vector, int]:
    """Return the features, some rows' scores, and the most rows that a call may hold."""

    def predict(features: Features, values: Matrix, unseen: Sequence[str]) -> Vector:
        """Give trials a refusal as they expect one, and let an outage or a spent budget end them."""
        try:
            return send(features, values, unseen, batch_rows)
        except InputError as error:
            raise UpstreamError(as_written(error)) from error
        except (UnreachableError, UpstreamTimeoutError):
            raise
        except UpstreamError as error:
            raise InputError(" ".join([as_written(error), *getattr(error, "__notes__", ())])) from error

    options, trials = _options(table, not_features, declared), Trials(table, predict)
    usual = tuple(choices[0] for choices in options)
    batch_rows = _largest_batch(send, usual, trials, batch_rows)
    features, scores = trials.settle(options)
    features = _with_truncated(features, trials, scores) if may_truncate else features
    return _with_required(features, trials), scores, batch_rows


def _options(table: Table, not_features: Collection[str], declared: Sequence[Tensor]) -> list[list[Feature]]:
    """Send the inputs that the server names, in the types that it names, or else every remaining column."""
    tensors = {header_for(tensor.name, table): tensor for tensor in declared}
    if not tensors or not all(map(table.has, tensors)):
        names = offered_columns(table, not_features)
        kinds = dict.fromkeys(names, declared[0].datatype if len(declared) == 1 else "")
    else:
        kinds = {name: tensor.datatype for name, tensor in tensors.items()}

    def options(name: str, kind: str) -> list[Feature]:
        if "INT" in kind:
            return [Feature(name).typed(dtype="int64", whole=True, required=True, loose=False)]
        if kind == "BYTES" and len(declared) == len(kinds):
            return [text_feature(table, name)]
        found = [feature.typed(categorical=False, ordered=False) for feature in readings(table, name)]
        return (
            [found[0].typed(dtype="float64")] if kind.startswith("FP") and not found[0].categories else found
        )

    return [options(name, kind) for name, kind in kinds.items()]


def _largest_batch(send: Send, features: Features, trials: Trials, most: int) -> int:
    """Halve the batch for a server that refuses many copies of a row that it scores alone."""
    rows = trials.sample.encode(features)
    row = rows.values[[np.isnan(rows.values).sum(axis=1).argmin()]]

    def is_refused(count: int) -> bool:
        try:
            send(features, row.repeat(count, axis=0), rows.unseen, count)
        except (UnreachableError, UpstreamTimeoutError):
            raise
        except UpstreamError as error:
            return isinstance(error, RowsRefusedError)
        return False

    if not is_refused(most) or is_refused(1):
        return most
    size = most // 2
    while size > 1 and is_refused(size):
        size //= 2
    warn(f"The upstream refuses {most:,} rows in one call, so it is sent at most {size:,}.")
    return size


def _with_truncated(features: Features, trials: Trials, scores: Vector) -> Features:
    """Mark the columns whose fractions the server drops, as MLflow does for a signature's integers."""
    rows = trials.sample.encode(features)

    def moves(column: int, cells: Vector) -> bool:
        values = rows.values.copy()
        values[:, column] = cells
        return not are_same(trials.attempt(features, Rows(values, rows.unseen)), scores)

    def is_truncated(column: int, feature: Feature) -> bool:
        cells = rows.values[:, column]
        if feature.categories is not None or feature.takes.whole or (cells % 1 > 0).any():
            return False
        following = cells + np.copysign(1, cells)  # Trees take the float just short of it for that number.
        return not moves(column, np.nextafter(following, cells)) and moves(column, following)

    return tuple(
        item.typed(whole=True) if is_truncated(at, item) else item for at, item in enumerate(features)
    )


def _with_required(features: Features, trials: Trials) -> Features:
    """Mark the columns in which the server refuses a missing value."""
    rows = trials.sample.encode(features)
    has_gaps = [np.isnan(column).any() for column in rows.values.T]
    untried = [at for at, feature in enumerate(features) if not has_gaps[at] and not feature.takes.required]
    row = rows.values[[np.isnan(rows.values).sum(axis=1).argmin()]]

    def refused(columns: list[int]) -> list[int]:
        gapped = row.repeat(len(columns) + 1, axis=0)
        gapped[np.arange(len(columns)), columns] = np.nan
        try:
            if trials.attempt(features, Rows(gapped, rows.unseen)) is not None:
                return []
        except UnreachableError:  # Some servers hang up on a row. One that is down fails this too.
            trials.predict(features, row, rows.unseen)
        middle = len(columns) // 2
        return refused(columns[:middle]) + refused(columns[middle:]) if middle else columns

    required = refused(untried) if untried else []
    features = tuple(
        item.typed(required=True) if at in required else item for at, item in enumerate(features)
    )
    if names := [feature.name for feature in features if feature.takes.required]:
        warn(f"The upstream takes no missing value in {listing(names)}. A row that has one will be refused.")
    return features
