"""The files of groups and of outcomes, which arrive after the decisions that they belong to."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from evenscore.core.arrays import Vector
from evenscore.core.data.names import class_list, fold_name, meaning, named_classes
from evenscore.core.data.tables import Table, TableFile, as_table
from evenscore.core.data.tables.table import stray_labels
from evenscore.core.errors import InputError, listing
from evenscore.core.models.model import Classes
from evenscore.offline.history.bundles import KnownBundle
from evenscore.offline.history.spill import ROWS_AT_ONCE


class LateRows:
    """Files, folders or frames with a column of ids, read in order, a chunk at a time."""

    def __init__(self, given: Any, flag: str, id_column: str) -> None:
        several = isinstance(given, list | tuple) and not any(isinstance(each, dict) for each in given[:1])
        sources = given if several else [] if given is None else [given]
        self.sources = list(map(_source, sources))
        self.flag, self._id = flag, id_column
        self.heads = [next(_chunks(source)).take(np.arange(1)) for source in self.sources]
        self.examples = [str(self.ids(head)[0]) for head in self.heads]

    @property
    def names(self) -> list[str]:
        return [str(each.path) if isinstance(each, TableFile) else "a data frame" for each in self.sources]

    def ids(self, table: Table) -> pl.Series:
        return table.texts(self._id, role=f"--id, in {self.flag}")

    def other_columns(self, table: Table) -> list[str]:
        return table.feature_headers(without=[self._id])

    def chunks(self) -> Iterator[Table]:
        for source in self.sources:
            yield from _chunks(source)


def _source(given: Any) -> TableFile | Table:
    if isinstance(given, str | Path):
        return TableFile(Path(given))
    return given if isinstance(given, TableFile) else as_table(given)


def _chunks(source: TableFile | Table) -> Iterator[Table]:
    if isinstance(source, TableFile):
        return source.chunks()
    if not len(source):
        raise InputError("A frame of groups or labels has no rows. Leave it out.")
    starts = range(0, len(source), ROWS_AT_ONCE)
    return (source.take(np.arange(start, min(start + ROWS_AT_ONCE, len(source)))) for start in starts)


class LabelReader:
    """Reads outcomes as 1 and 0, or as quantities. What the caller does not say is as it was at the fit."""

    def __init__(self, rows: LateRows, bundle: KnownBundle, label: str | None, positive: object) -> None:
        fitted = bundle.fit.search.columns
        self.column = label or _label_column(rows, fitted.label)
        if positive is None and fold_name(self.column) == fold_name(fitted.label or ""):
            positive = fitted.positive
        if positive is None and bundle.manifest and bundle.manifest.model.link == "logit":
            positive = 1
        self.positive = class_list(positive)
        scored = bundle.manifest.model.scored_class if bundle.manifest else None
        self._classes = scored.names if isinstance(scored, Classes) else ()
        self._seen: dict[str | float, str] = {}

    def read(self, table: Table) -> Vector:
        if self.positive is None:
            return table.numbers(self.column, role="--label without --positive")
        texts = table.classes(self.column, role="--label").replace("NA", None)
        values = texts.drop_nulls().unique().sort().to_list()
        self._seen |= {meaning(text): text for text in values}
        seen = list(self._seen.values())
        wanted = set(map(meaning, named_classes(self.positive, seen)))
        if stray_labels(seen, self.positive, self._classes):
            raise self._mismatch()
        codes = {text: meaning(text) in wanted for text in values}
        return texts.replace_strict(codes, default=None, return_dtype=pl.Float64).to_numpy()

    def check(self) -> None:
        """Refuse outcomes that are all negative only because ``positive`` is not one of their values."""
        if self.positive is None or self._classes or self._seen.keys() <= {0}:
            return
        if not self._seen.keys() & map(meaning, named_classes(self.positive, self._seen.values())):
            raise self._mismatch()

    def _mismatch(self) -> InputError:
        return InputError(
            f"The label {self.column!r} has {listing(self._seen.values(), most=6)}, and needs "
            f"the model's classes, with {self.positive!r} among them. Give as --positive what a high score "
            "predicts, and leave a cell empty if its outcome is not known."
        )


def _label_column(rows: LateRows, fitted: str | None) -> str:
    head = rows.heads[0]
    others: Sequence[str] = rows.other_columns(head)
    if named := [name for name in (fitted, "label") if name and head.has(name)]:
        return named[0]
    if len(others) != 1:
        raise InputError(f"Say with --label which column of --labels is the outcome: {listing(others)}.")
    return others[0]
