"""The types in which a table's column could be handed to a model. The first is the one that pandas gives."""

from collections.abc import Sequence
from typing import Any

import polars as pl

from evenscore.core.data.names import PANDAS_MISSING, fold_value
from evenscore.core.data.schema import Feature, InputType
from evenscore.core.data.tables.cells import as_text, mostly_numbers
from evenscore.core.data.tables.notation import CODE, Notation
from evenscore.core.data.tables.table import MAX_CATEGORIES, Table, check_categories
from evenscore.core.models.inputs import categorical_feature

_EXACT_INTEGERS = 2**53
_ISO_TIME = r"^\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d(\.\d+)?)?)?$"
_TRUTHS = ("false", "true")


def readings(table: Table, name: str) -> list[Feature]:
    """Describe a column as its frame has it, or as ``pandas.read_csv`` would, and then as users may have."""
    column = table.column(name).alias(name)
    declared = table.is_declared_categorical(name)
    if table.notation and not column.dtype.is_numeric():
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
    numbers, integers = notation.parse(tidy), tidy.cast(pl.Int64, strict=False)
    is_numbers = not numbers.has_nulls() and bool(tidy.str.contains(r"\d").all())
    if not is_numbers and (declared or not mostly_numbers(present, notation)):
        is_time = bool(tidy.str.contains(_ISO_TIME).all())
        return [_listed(present, dtype) for dtype in (("str", "datetime64[ns]") if is_time else ("str",))]

    is_whole = len(distinct) > 0 and bool((integers == numbers).fill_null(False).all())
    found = _of_typed(integers.extend_constant(None, has_gaps) if is_whole else numbers)
    if declared:
        found = [
            _listed(numbers, item.takes.dtype, numbers=True) if item.categories is None else item
            for item in found
        ]
    if len(distinct) > MAX_CATEGORIES or numbers.has_nulls():
        return found  # A cell that is no number is reported when the column is encoded.
    if not is_numbers:  # pandas leaves a column with words such as "?" as text.
        return [_listed(present, "str"), *found]
    return (
        [*found, _listed(present, "str")]
        if declared or (is_whole and tidy.str.contains(CODE).any())
        else found
    )


def _present(cells: pl.Series) -> pl.Series:
    return cells.filter(~cells.is_in(list(PANDAS_MISSING)))


def _listed(column: pl.Series, dtype: str, *, numbers: bool = False) -> Feature:
    texts = as_text(column).drop_nulls().unique()
    check_categories(column.name, len(texts))
    categories = tuple(sorted(texts, key=float) if numbers else sorted(texts))
    return Feature(column.name, categories, "number" if numbers else "text", InputType(dtype))
