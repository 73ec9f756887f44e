"""The types in which a column could be handed to a model, and trying the model on some rows to choose."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import polars as pl
from msgspec import UNSET, structs

from evenscore.core.arrays import Matrix, Vector
from evenscore.core.data.names import PANDAS_MISSING, fold_value
from evenscore.core.data.schema import Feature, InputType, Rows
from evenscore.core.data.tables.cells import CODE, Notation, as_text, blank, mostly_numbers
from evenscore.core.data.tables.table import MAX_CATEGORIES, Table, check_categories
from evenscore.core.errors import InputError, listing, warn
from evenscore.core.models.features import categorical_feature, decode_frame, is_integer_type
from evenscore.core.models.outputs import answer_columns, refusals

_EXACT_INTEGERS = 2**53
_ISO_TIME = r"^\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d(\.\d+)?)?)?$"
_TRUTHS = ("false", "true")
Features: TypeAlias = tuple[Feature, ...]
_TYPED_DATA = "the data as a pandas frame, or Parquet written from one"
_TRIAL_ROWS = 500
_MOST_CODES = 50  # An integer that the model takes literally is a category among this many values.


def readings(table: Table, name: str) -> list[Feature]:
    """Describe a column as its frame has it, or as ``pandas.read_csv`` would, and then as users may have."""
    column = table.column(name).alias(name)
    declared = table.is_declared_categorical(name)
    if table.notation:
        return _of_text(as_text(column), table.notation, declared=declared)
    found = _of_typed(column) if (own := table.own_column(name)) is None else [_of_pandas(column, own)]
    return [as_categories(table, feature) for feature in found] if declared else found


def as_categories(table: Table, feature: Feature) -> Feature:
    """Make a category of each number in a feature's column. The model is still handed the numbers."""
    if feature.categories is not None:
        return feature
    return _listed(pl.Series(feature.name, table.numbers(feature.name)), feature.takes.dtype, numbers=True)


def text_feature(table: Table, name: str) -> Feature:
    """Describe a column as text, for a model that takes nothing else."""
    column = table.column(name).alias(name)
    return _listed(_present(as_text(column)) if table.notation else column, "str")


def trained_categories(name: str, categories: Sequence[Any], **input_type: Any) -> Feature:
    """Describe a feature by the values that a model has recorded, with their type."""
    import pandas as pd

    known = pd.Index([value for value in categories if not pd.isna(value)])
    dtype = "str" if known.inferred_type in ("string", "empty") else str(known.dtype)
    dtype = known.inferred_type if known.inferred_type in ("date", "time") else dtype
    feature = categorical_feature(name, list(known))
    if known.dtype.kind in "mM":  # Spell them as a table does.
        feature = Feature(name, tuple(as_text(pl.Series(known))))
    return feature.typed(dtype=dtype, **{"loose": False, **input_type})


def _of_pandas(column: pl.Series, own: Any) -> Feature:
    if own.dtype.name == "category":
        check_categories(column.name, len(own.cat.categories))
        return trained_categories(column.name, own.cat.categories, categorical=True, ordered=own.cat.ordered)
    if column.dtype == pl.Null:
        column = column.cast(pl.String)
    feature = _of_typed(column)[0]
    dtype = str(
        getattr(own.dtype, "subtype", own.dtype) if own.dtype.name.startswith("Sparse") else own.dtype
    )
    if dtype != "object":
        return feature.typed(dtype=dtype)
    if feature.categories is None:
        return feature
    null = "none" if any(cell is None for cell in own[own.isna()].head(1)) else "nan"
    return feature.typed(
        dtype="object" if feature.takes.dtype in ("str", "bool") else feature.takes.dtype, null=null
    )


def _of_typed(column: pl.Series) -> list[Feature]:
    """Follow what Arrow makes of each type in pandas."""
    name, kind = column.name, column.dtype
    if kind == pl.Boolean:
        plain = InputType("object", null="none") if column.has_nulls() else InputType("bool")
        return [Feature(name, _TRUTHS, "boolean", plain)]
    if kind.is_integer():
        dtype = str(kind).lower().replace("128", "64")
        if (column.cast(pl.Float64).abs() >= _EXACT_INTEGERS).any():
            return [_listed(column, "object" if column.has_nulls() else dtype, numbers=True)]
        dtypes = ["float64", "Int64"] if column.has_nulls() else [dtype]
        return [Feature(name, input_type=InputType(dtype)) for dtype in dtypes]
    if kind.is_numeric() or kind == pl.Null:
        return [Feature(name, input_type=InputType("float32" if kind == pl.Float32 else "float64"))]
    if isinstance(kind, pl.Enum):
        return [Feature(name, tuple(kind.categories), input_type=InputType("str", True, ordered=True))]
    if kind == pl.Categorical:
        return [_listed(column, "str").typed(categorical=is_kept) for is_kept in (True, False)]
    if isinstance(kind, pl.Datetime):
        zone = f", {kind.time_zone}" if kind.time_zone else ""
        return [_listed(column, f"datetime64[{kind.time_unit}{zone}]")]
    if isinstance(kind, pl.Duration):
        return [_listed(column, f"timedelta64[{kind.time_unit}]")]
    dtypes = ["date", "datetime64[ms]"] if kind == pl.Date else ["time" if kind == pl.Time else "str"]
    return [_listed(column, dtype) for dtype in dtypes]


def _of_text(cells: pl.Series, notation: Notation, *, declared: bool) -> list[Feature]:
    name, present = cells.name, _present(cells)
    has_gaps, distinct = len(present) < len(cells), present.unique()
    if len(distinct) and len(distinct) <= 6 and set(map(fold_value, distinct)) <= set(_TRUTHS):
        return [Feature(name, _TRUTHS, "boolean", InputType("object" if has_gaps else "bool"))]
    tidy = distinct.str.strip_chars()
    numbers, integers = notation.parse(tidy, "points"), tidy.cast(pl.Int64, strict=False)
    is_numbers = not numbers.has_nulls() and bool(tidy.str.contains(r"\d").all())
    if not is_numbers and (declared or not mostly_numbers(present, notation)):
        is_time = bool(tidy.str.contains(_ISO_TIME).all())
        return [_listed(present, dtype) for dtype in (("str", "datetime64[ns]") if is_time else ("str",))]

    has_signs = bool(tidy.str.contains(r"[%\p{Sc}]").any())  # A pipeline may take these off itself.
    is_whole = len(distinct) > 0 and bool((integers == numbers).fill_null(False).all())
    found = _of_typed(integers.extend_constant(None, has_gaps) if is_whole else numbers)
    if declared and found[0].categories is None:
        found = [_listed(numbers, item.takes.dtype, numbers=True) for item in found]
    if len(distinct) > MAX_CATEGORIES or numbers.has_nulls():
        return found  # A cell that is no number is reported when the column is encoded.
    if not is_numbers:  # pandas leaves a column with words such as "?" as text.
        return [_listed(present, "str"), *found]
    may_be_text = declared or has_signs or (is_whole and tidy.str.contains(CODE).any())
    return [*found, _listed(present, "str")] if may_be_text else found


def _present(cells: pl.Series) -> pl.Series:
    return cells.filter(~cells.is_in(list(PANDAS_MISSING)))


def _listed(column: pl.Series, dtype: str, *, numbers: bool = False) -> Feature:
    texts = as_text(column).drop_nulls().unique()
    check_categories(column.name, len(texts))
    categories = tuple(sorted(texts, key=float) if numbers else sorted(texts))
    return Feature(column.name, categories, "number" if numbers else "text", InputType(dtype))


def trial_table(table: Table) -> Table:
    """Take rows from all through a table, and the first that lacks a value in each column."""
    spread = np.linspace(0, len(table) - 1, min(len(table), _TRIAL_ROWS)).astype(np.intp)
    columns = (blank(column, table.missing.get(column.name, ()), table.notation) for column in table.frame)
    gaps = [column.is_null().arg_max() for column in columns if column.has_nulls()]
    return table.take(np.union1d(spread, np.array(gaps[:_TRIAL_ROWS], np.intp)))


@dataclass(frozen=True)
class Trials:
    """A table, and a way to predict its rows as any features, which raises ``InputError`` for a refusal."""

    table: Table
    predict: Callable[[Features, Matrix, Sequence[str]], Vector]

    @cached_property
    def sample(self) -> Table:
        return trial_table(self.table)

    def scores(self, features: Features) -> Vector:
        rows = self.sample.encode(features)
        return self.predict(features, rows.values, rows.unseen)

    def attempt(self, features: Features, rows: Rows | None = None) -> Vector | None:
        """Give the scores, or None if the model refuses."""
        try:
            return self.scores(features) if rows is None else self.predict(features, rows.values, rows.unseen)
        except InputError:
            return None

    def settle(self, options: Sequence[Sequence[Feature]]) -> tuple[Features, Vector]:
        """Choose among each column's readings, and return the features with the sample's scores."""
        features, scores = self._first_accepted(options)
        is_usual = features == tuple(choices[0] for choices in options)
        for column, choices in enumerate(options):
            for other in choices if len(choices) > 1 else ():
                if other != features[column]:
                    features, scores = self._better(features, scores, column, other, is_usual=is_usual)
        self._check_category_order(features, scores)
        return self._with_strict_integers(features, scores), scores

    def verify(self, features: Features, scores: Vector, own_predict: Callable[[Any], Any]) -> None:
        """Compare the scores with those for the user's own frame, where the features were read from one."""
        own = self.sample.own_rows()
        if own is None:
            return
        rows = self.sample.encode(features)
        ours = decode_frame(features, rows.values, rows.unseen)
        theirs = {
            feature.name: own[header].reset_index(drop=True)
            for feature in features
            if (header := self.table.find(feature.name)) in own
            and _is_as_given(feature, ours[feature.name], own[header])
        }

        def differs(names: Sequence[str]) -> bool:
            try:
                with refusals():
                    answer = own_predict(ours.assign(**{name: theirs[name] for name in names}))
                return not are_same(answer_columns(answer, len(ours)), scores)
            except InputError:  # The model takes evenscore's form of a column, and not the frame's.
                return False

        if differs(list(theirs)):
            self._check_repeatable(features, scores)
            raise InputError(
                f"The column {listing([name for name in theirs if differs([name])] or theirs)} holds values "
                "that evenscore cannot hand to the model unchanged, such as a mix of numbers and text. "
                "Convert it to one type, and let the model convert it back if it must."
            )

    def _first_accepted(self, options: Sequence[Sequence[Feature]]) -> tuple[Features, Vector]:
        usual = tuple(choices[0] for choices in options)
        try:
            return usual, self.scores(usual)
        except InputError as error:
            single = [_with(usual, at, other) for at, choices in enumerate(options) for other in choices[1:]]
            for features in dict.fromkeys([*single, tuple(choices[-1] for choices in options)]):
                if features != usual and (scores := self.attempt(features)) is not None:
                    return features, scores
            if self.table.notation and isinstance(error.__cause__, AttributeError | TypeError):
                error.add_note("A text file keeps no types, such as categories. Try a frame or Parquet.")
            raise

    def _better(
        self, features: Features, scores: Vector, column: int, other: Feature, *, is_usual: bool
    ) -> tuple[Features, Vector]:
        """Prefer numbers where the reading does not matter, and a reading that the model reacts to.

        Otherwise pandas' reading stands, unless the model has already refused that and it proves nothing.
        """
        changed = _with(features, column, other)
        if (others := self.attempt(changed)) is None:
            return features, scores
        if are_same(others, scores):
            is_simpler = other.categories is None and features[column].categories is not None
            return (changed, others) if is_simpler else (features, scores)
        self._check_repeatable(features, scores)
        reacts, other_reacts = self._reacts(features, scores, column), self._reacts(changed, others, column)
        if other_reacts and not reacts:
            features, scores, other = changed, others, features[column]
        chosen = features[column].takes.dtype
        doubt = (
            f"The data does not say whether {other.name!r} is {chosen} or {other.takes.dtype}, and the "
            "model's scores depend on it."
        )
        if reacts == other_reacts and not is_usual:
            raise InputError(f"{doubt} Give {_TYPED_DATA}.")
        warn(f"{doubt} It is given as {chosen}. If that is wrong, give {_TYPED_DATA}.")
        return features, scores

    def _reacts(self, features: Features, scores: Vector, column: int) -> bool:
        rows = self.sample.encode(features)
        rows.values[:, column] = np.random.default_rng(0).permutation(rows.values[:, column])
        return not are_same(self.attempt(features, rows), scores)

    def _check_category_order(self, features: Features, scores: Vector) -> None:
        """Outside pandas, a category's order is lost unless the model recorded it."""
        for column, feature in enumerate(() if self.table.notation else features):
            is_unordered = feature.takes.categorical and not feature.takes.ordered
            if is_unordered and self.table.has(feature.name) and self.table.own_column(feature.name) is None:
                backwards = structs.replace(feature, categories=(feature.categories or ())[::-1])
                others = self.attempt(_with(features, column, backwards))
                if others is not None and not are_same(others, scores):
                    raise InputError(
                        f"The model's scores depend on the order of the categories of {feature.name!r}, "
                        "which the data does not give. Give a pandas frame in which the column is a category."
                    )

    def _with_strict_integers(self, features: Features, scores: Vector) -> Features:
        """Find the whole-number columns in which the model cannot take the fractions of a correction."""
        rows = self.sample.encode(features)
        columns = [
            column
            for column, feature in enumerate(features)
            if feature.categories is None
            and not feature.takes.whole
            and not (rows.values[:, column] % 1 > 0).any()
        ]

        def takes_fractions(which: list[int]) -> bool:
            floats = tuple(
                item.typed(dtype="float64") if at in which else item for at, item in enumerate(features)
            )
            are_retyped = any(is_integer_type(features[at].takes.dtype) for at in which)
            if are_retyped and not are_same(self.attempt(floats, rows), scores):
                return False
            moved = rows.values.copy()
            moved[:, which] += (np.fmax.reduce(moved[:, which]) > moved[:, which]) / 4  # Within their range.
            return self.attempt(floats, Rows(moved, rows.unseen)) is not None

        if not columns or takes_fractions(columns):
            return features
        self._check_repeatable(features, scores)
        for column in [column for column in columns if not takes_fractions([column])]:
            feature = features[column]
            is_code = self.table.column(feature.name).n_unique() <= _MOST_CODES
            features = _with(
                features, column, as_categories(self.table, feature) if is_code else feature.typed(whole=True)
            )
        return features

    def _check_repeatable(self, features: Features, scores: Vector) -> None:
        if not are_same(self.attempt(features), scores):
            raise InputError(
                "The model gives other scores each time that it sees the same rows, so there is no one score "
                "to correct. Fix its random seed, or make it return probabilities."
            )


def without_plain_types(features: Features, plain: Sequence[str] = ("float64",)) -> Features:
    """Forget the types that say no more than "a number", so that a model can be handed a plain matrix."""
    return tuple(
        structs.replace(feature, input_type=UNSET)
        if feature.categories is None and feature.takes in map(InputType, plain)
        else feature
        for feature in features
    )


def _is_as_given(feature: Feature, ours: Any, own: Any) -> bool:
    """Say whether a column follows the frame, and not what the model has recorded of its training."""
    respelt = feature.takes.loose and feature.category_type == "text" and feature.categories is not None
    retyped = own.dtype.kind in "biuf" and ours.dtype.kind not in "biuf"
    return not (respelt or retyped or (feature.takes.categorical and own.dtype.name != "category"))


def _with(features: Features, column: int, feature: Feature) -> Features:
    return (*features[:column], feature, *features[column + 1 :])


def are_same(one: Vector | None, other: Vector) -> bool:
    return (
        one is not None
        and one.shape == other.shape
        and np.allclose(one, other, rtol=0, atol=1e-7 * max(abs(other).max(), 1e-9))
    )
