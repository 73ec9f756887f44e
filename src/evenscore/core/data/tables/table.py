"""Users' rows, read column by column as whatever the caller needs them to be."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from msgspec import structs

from evenscore.core.arrays import Indices, Mask, Vector
from evenscore.core.data.names import (
    MISSING_WORDS,
    class_list,
    find_name,
    find_value,
    fold_name,
    fold_value,
    meaning,
    named_classes,
    tidy,
)
from evenscore.core.data.schema import Feature, Percent, Rows
from evenscore.core.data.tables.cells import (
    Notation,
    as_text,
    blank,
    category_codes,
    find_code,
    is_scalar,
    mostly_numbers,
    usual_spellings,
)
from evenscore.core.errors import InputError, listing

MAX_COLUMNS = 5_000
MAX_CATEGORIES = 10_000
_BLOCK_ROWS, _BLOCK_COLUMNS = 4_096, 16

_INDEX_HEADER = re.compile(r"Unnamed: \d+(\.\d+)?|__index_level_\d+__|")


@dataclass(frozen=True)
class Table:
    """A frame, and what is known of where it came from.

    ``notation`` is None for a source that has types of its own. From any other, a column is text until
    a caller asks for numbers. ``rows`` holds each row's number in its file, counted from the line after
    ``header_line``. A ``positional`` table had no headers, so its columns bind to features in order.

    ``frame`` has the cells as they were written, and ``missing``, by header, the codes that are read as
    missing values. ``copies`` has, for a header that the file repeats, the names of its later columns.
    ``header_advice`` is for when a column is not found.
    ``source`` is the pandas frame that the table was made from, whose own types a model may need. A ``path``
    names a file with types of its own, in which pandas may have noted them.
    """

    frame: pl.DataFrame
    notation: Notation | None = None
    categorical: Collection[str] = ()
    rows: Indices | None = field(default=None, repr=False)
    header_line: int = 0
    positional: bool = False
    missing: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    percent: Percent | None = None
    copies: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    header_advice: str = ""
    source: Any = field(default=None, repr=False, compare=False)
    path: Path | None = field(default=None, compare=False)

    def __post_init__(self) -> None:
        check_width(self.frame.width)

    def __len__(self) -> int:
        return self.frame.height

    @property
    def columns(self) -> list[str]:
        return self.frame.columns

    @cached_property
    def _headers(self) -> dict[str, list[str]]:
        headers = defaultdict(list)
        for header in self.columns:
            headers[fold_name(header)].append(header)
        return dict(headers)

    def has(self, name: str) -> bool:
        return fold_name(name) in self._headers

    def find(self, name: str, *, role: str = "the model") -> str:
        """Return the header that a name refers to. ``role`` is who asks, such as ``--label``."""
        header = find_name(name, self._headers.get(fold_name(name), ()))
        if header is None:
            absent = f"There is no column {name!r} for {role}. The columns are {listing(self.columns)}."
            raise InputError(f"{absent} {self.header_advice}".strip())
        if not all(self.frame[header].equals(self.frame[copy]) for copy in self.copies.get(header, ())):
            raise InputError(
                f"The header names {header!r} more than once, and those columns differ. "
                "Give each a name of its own."
            )
        return header

    def place(self, position: int) -> str:
        """Name a row for a message."""
        row = position + 1 if self.rows is None else int(self.rows[position])
        return f"row {row} (line {row + self.header_line})" if self.header_line else f"row {row}"

    def take(self, which: Indices) -> "Table":
        rows = np.arange(1, len(self) + 1) if self.rows is None else self.rows
        return replace(self, frame=self.frame[which], rows=rows[which])

    def numbers(self, name: str, *, role: str = "the model", percent: Percent = "points") -> Vector:
        """Read a column as finite numbers, with NaN where one is missing."""
        column = self.column(name, role)
        return np.array(self._numbers(column, role, self.percent or _if_alike(column, percent)), np.float64)

    def refuse_rows(self, wrong: Mask, numbers: Vector, subject: str, remedy: str) -> None:
        """Stop at the first ``wrong`` row, with an error that gives its number and its place."""
        for row in np.flatnonzero(wrong)[:1].tolist():
            found = "empty" if np.isnan(numbers[row]) else f"{numbers[row]:g}"
            raise InputError(f"{subject} is {found} in {self.place(row)}. {remedy}")

    def refuse_code(self, name: str, real: Collection[float], *, role: str, any_digits: bool = True) -> None:
        """Stop at a number that seems to be a code for a missing value, unless the user says it is real."""
        numbers = self.numbers(name, role=role)
        if (code := find_code(numbers, real, any_digits=any_digits)) is not None:
            rows, text = np.flatnonzero(numbers == code), f"{code:.15g}"
            option = f"pass --missing {f'{name}={text}'!r}, or " if self.notation or self.path else ""
            raise InputError(
                f"{role} {name!r} is {text} in {len(rows):,} of the rows, such as {self.place(rows[0])}, far "
                f"from its other values. If that is a code for 'none', {option}empty those cells. If it is "
                f"real, pass --not-missing {text}."
            )

    def texts(self, name: str, *, role: str = "the model") -> pl.Series:
        """Read a column as text without stray spaces, with null where a cell is empty."""
        return as_text(self.column(name, role)).str.strip_chars().replace("", None)

    def classes(self, name: str, *, role: str = "the model") -> pl.Series:
        """Read a column of groups or labels, in which all spellings of a value become its commonest one.

        Words such as ``null`` and ``n/a`` are missing. ``NA`` is not, since it may name a group.
        """
        texts = self.texts(name, role=role)
        spellings = {
            text: usual if text == "NA" or fold_value(text) not in MISSING_WORDS else None
            for text, usual in usual_spellings(texts, meaning).items()
        }
        return texts.replace_strict(spellings, default=None, return_dtype=pl.String)

    def labels(self, name: str, positive: object, classes: Sequence[str] = ()) -> Vector:
        """Read ``--label`` as 1 for ``positive``, 0 for any other class, and NaN where it is missing.

        A third value is a mistake, unless it is among a model's ``classes`` or ``positive`` is a list.
        """
        labels = self.classes(name, role="--label").replace("NA", None)
        values = labels.drop_nulls().unique().sort().to_list()
        if len(values) < 2:
            holds = f"is always {values[0]!r}" if values else "is empty"
            raise InputError(f"The label {name!r} {holds}. Give rows with both outcomes.")
        if stray := stray_labels(values, positive, classes):
            counts = labels.filter(labels.is_in(stray)).alias("value").value_counts().sort("count", "value")
            rarest = counts["value"][0]
            remedy = (
                f"The model's classes are {listing(classes)}: write the label as those"
                if classes
                else f"If they are all classes, give --positive as a list: {f'{positive},'!r} "
                "with its comma, and any others after it. Otherwise correct the extra values"
            )
            raise InputError(
                f"The label {name!r} has {len(values):,} values: {listing(values)}. {rarest!r} is in "
                f"{self.place((labels == rarest).arg_true()[0])}. {remedy}, or name those that mean "
                "'unknown' with --missing."
            )
        found = {wanted: find_value(wanted, values) for wanted in named_classes(positive, values)}
        if absent := [each for each, own in found.items() if own is None and not find_value(each, classes)]:
            raise InputError(
                f"--positive is {listing(absent)}, which is not in the column {name!r}. "
                f"Choose from {listing(values)}."
            )
        chosen = [value for value in values if value in found.values()]
        if not 0 < len(chosen) < len(values):
            raise InputError(f"--positive must name some of {listing(values)} in {name!r}, and not all.")
        return labels.is_in(chosen).cast(pl.Float64).to_numpy(writable=True)

    def feature_headers(self, *, without: Collection[str] = ()) -> list[str]:
        """List every column but the named ones, and an index that was saved with them."""
        left_out = {self.find(name) for name in without if self.has(name)}
        left_out.update(*self.copies.values())
        return [name for name in self.columns if name not in left_out and not _INDEX_HEADER.fullmatch(name)]

    def infer_features(self, *, without: Collection[str] = ()) -> tuple[Feature, ...]:
        """Describe each of the ``feature_headers``, for a model that evenscore is to train."""
        return self.with_read_options(list(map(self.infer_feature, self.feature_headers(without=without))))

    def with_read_options(self, features: Sequence[Feature]) -> tuple[Feature, ...]:
        """Note in each feature how its column was read, so that later files mean the same."""

        def noted(feature: Feature) -> Feature:
            if not self.has(feature.name):
                return feature
            if self.missing and (codes := self.missing.get(self.find(feature.name))):
                feature = structs.replace(feature, missing=codes)
            if self.percent and feature.categories is None and self.has_percentages(feature.name):
                feature = structs.replace(feature, percent=self.percent)
            return feature

        return tuple(map(noted, features))

    def has_percentages(self, name: str) -> bool:
        return bool(_percentages(self.frame[self.find(name)]).any())

    def is_declared_categorical(self, name: str) -> bool:
        return fold_name(name) in map(fold_name, self.categorical)

    def infer_feature(self, name: str) -> Feature:
        column = self.column(name)
        declared = self.is_declared_categorical(name)
        if column.dtype.is_numeric() and not declared:
            return Feature(name)
        texts = as_text(column).drop_nulls()
        texts = texts.str.strip_chars() if self.notation else texts
        if self.notation and not declared and mostly_numbers(texts, self.notation):
            percent = self.percent or _if_alike(column, "points")
            return Feature(name, percent=percent) if percent and self.has_percentages(name) else Feature(name)
        check_categories(name, texts.n_unique())
        categories = {usual for usual in usual_spellings(texts, tidy).values() if usual.strip()}
        if column.dtype.is_numeric():
            return Feature(name, tuple(sorted(categories, key=float)), "number")
        words = {fold_value(category) for category in categories} - MISSING_WORDS
        if column.dtype == pl.Boolean or (self.notation and words and words <= {"false", "true"}):
            return Feature(name, ("false", "true"), "boolean")
        return Feature(name, tuple(sorted(categories))) if categories else Feature(name)

    def encode(self, features: Sequence[Feature]) -> Rows:
        """Bind the table's columns to a model's features, by name."""
        values = np.empty((len(self), len(features)))
        unseen: dict[str, int] = {}
        bound = list(zip(features, self._bind(features), strict=True))
        for first in range(0, len(bound), _BLOCK_COLUMNS):  # A block of the matrix stays in the cache.
            columns = [self._encode(*pair, unseen) for pair in bound[first : first + _BLOCK_COLUMNS]]
            for start in range(0, len(self), _BLOCK_ROWS):
                for place, column in enumerate(columns, first):
                    values[start : start + _BLOCK_ROWS, place] = column[start : start + _BLOCK_ROWS]
        return Rows(values, tuple(unseen))

    def own_rows(self) -> Any:
        """Return these rows of the pandas frame that the user gave, under the table's headers, or None."""
        if self.source is None or (self.rows is None and len(self.source) != len(self)):
            return None
        rows = self.source if self.rows is None else self.source.iloc[self.rows - 1]
        return rows.set_axis([str(name) for name in rows.columns], axis=1)

    def own_column(self, name: str) -> Any:
        """Return a column as pandas has it, or None if its type is all in ``frame``."""
        header = self.find(name)
        if self.source is not None:
            return next((column for own, column in self.source.items() if str(own) == header), None)
        return None if self.path is None else _saved_column(self.path, header)

    def _bind(self, features: Sequence[Feature]) -> list[str]:
        if not self.positional or all(self.has(feature.name) for feature in features):
            return [self.find(feature.name) for feature in features]
        if len(features) != len(self.columns):
            raise InputError(
                f"The array has {len(self.columns)} columns, and the model takes {len(features)}: "
                f"{listing(feature.name for feature in features)}. Give these in order, or use a data frame."
            )
        return self.columns

    def _encode(self, feature: Feature, header: str, unseen: dict[str, int]) -> Vector:
        column = self.column(header)
        if feature.missing and feature.missing != self.missing.get(header):
            column = blank(column, feature.missing, self.notation)
        if feature.categories is None:
            values = self._numbers(column, "the model", self.percent or feature.percent or None)
        else:
            values = category_codes(column, feature, unseen, self.notation)
        if fault := feature.fault(values):
            raise InputError(f"In {self.place(fault[0])}, the column {header!r} {fault[1]}. Correct it.")
        return values

    def _numbers(self, column: pl.Series, role: str, percent: Percent | None) -> Vector:
        if column.dtype.is_numeric() or column.dtype == pl.Boolean:
            numbers = column.cast(pl.Float64).to_numpy()
        else:
            parsed = (self.notation or Notation()).parse(as_text(column), percent)
            numbers = parsed.fill_null(np.inf).to_numpy()
        if (unreadable := np.isinf(numbers)).any():
            raise self._not_a_number(column, np.flatnonzero(unreadable).tolist(), role)
        return numbers

    def column(self, name: str, role: str = "the model") -> pl.Series:
        """Return a column, with the cells that hold a missing value's code emptied."""
        column = self.frame[self.find(name, role=role)]
        if not is_scalar(column.dtype):
            raise InputError(
                f"The column {column.name!r} holds values of the type {column.dtype}, and {role} needs one "
                "number or text in each row. Convert the column, or leave it out."
            )
        return blank(column, self.missing.get(column.name, ()), self.notation)

    def _not_a_number(self, column: pl.Series, positions: list[int], role: str) -> InputError:
        text = str(column[positions[0]]).strip()
        if re.search(r"\d\s?%", text) and self.percent is None:
            remedy = "Say whether 15% is 15 or 0.15 there, with --percent points or --percent fraction."
        elif re.fullmatch(r"[(+-]?[$€£¥]?\s?\d[\d\s']*[.,\s][\d.,\s]+[$€£¥%]?\)?", text):
            remedy = "Say which mark starts the decimals, with --decimal , or --decimal ."
        elif re.search(r"\d", text) and re.search(r"[$€£¥]", text):
            remedy = "Export plain numbers, in one currency."
        elif "inf" in text.lower():
            remedy = "Replace it with a finite number, or leave the cell empty."
        else:
            remedy = f"Correct it, or pass --missing {text[:40]!r} if it means a missing value."
            if role == "the model" and self.notation:
                remedy += f" If the column holds categories, pass --categorical {column.name!r}."
        more = f", and the like in {len(positions) - 1:,} more" if len(positions) > 1 else ""
        return InputError(
            f"The column {column.name!r} has {text[:40]!r} in {self.place(positions[0])}{more}, "
            f"where {role} needs a number. {remedy}"
        )


def _saved_column(path: Path, name: str) -> Any:
    """Read a Parquet or Feather column that has one of pandas' own types, such as ``Int64``, or give None."""
    import pandas as pd
    import pyarrow.dataset

    for kind in ("parquet", "feather"):
        with suppress(pyarrow.ArrowException, OSError, KeyError):
            dataset = pyarrow.dataset.dataset(path, format=kind)
            if not dataset.schema.pandas_metadata:
                return None
            column = dataset.to_table(columns=[name], use_threads=False).to_pandas()[name]
            is_text = isinstance(column.dtype, pd.IntervalDtype | pd.PeriodDtype)
            return column if pd.api.types.is_extension_array_dtype(column) and not is_text else None
    return None


def stray_labels(values: Sequence[str], positive: object, classes: Sequence[str]) -> list[str]:
    """List the values of a label that may be no class at all."""
    if classes:
        return [value for value in values if find_value(value, classes) is None]
    if len(values) <= 2:
        return []
    if named_classes(positive, values) == [class_list(positive)]:
        return list(values)
    return [value for value in values if fold_value(value) in ("unknown", "missing", "?", "-")]


def _percentages(column: pl.Series) -> pl.Series:
    if column.dtype not in (pl.String, pl.Categorical):
        return pl.Series([False])
    return column.cast(pl.String).str.contains("%", literal=True)


def _if_alike(column: pl.Series, percent: Percent) -> Percent | None:
    """Keep a reading of percentages unless plain numbers stand among them, whose scale is not known."""
    if percent == "points" and (signed := _percentages(column)).any():
        return None if (column.cast(pl.String).str.contains("[1-9]") & ~signed).any() else percent
    return percent


def check_width(columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise InputError(
            f"The table has {columns:,} columns, and the limit is {MAX_COLUMNS:,}. Export fewer."
        )


def check_categories(name: str, count: int) -> None:
    if count > MAX_CATEGORIES:
        raise InputError(
            f"The column {name!r} has {count:,} different values, and a feature may have "
            f"{MAX_CATEGORIES:,} categories. If it is an identifier or a date, leave it out with --drop."
        )
