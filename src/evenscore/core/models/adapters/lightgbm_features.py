"""What a LightGBM model takes, worked out from its file and the user's table, and written into a file."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from evenscore.core.data.names import fold_value
from evenscore.core.data.schema import Feature
from evenscore.core.errors import InputError, listing
from evenscore.core.models.inputs import categorical_feature, feature_names, with_spelling_rule
from evenscore.core.models.trees.lightgbm import CATEGORICAL, ModelText, category_sets, numbers

if TYPE_CHECKING:
    from evenscore.core.data.tables import Table


def read_features(
    text: ModelText, table: "Table", not_features: Collection[str]
) -> tuple[tuple[Feature, ...], tuple[int, ...]]:
    """Return the features under the table's headers, and the columns whose categories are their own codes."""
    headers = _headers(text.feature_names, table, not_features)
    codes = _category_codes(text)
    from_pandas = place_pandas_categories(text, table, headers)
    features = [Feature(header) for header in headers]
    for column, known in codes.items():
        features[column] = categorical_feature(headers[column], sorted(known))
    for column, categories in from_pandas.items():
        features[column] = with_spelling_rule(categorical_feature(headers[column], categories), table)
    return tuple(features), tuple(sorted(codes.keys() - from_pandas.keys()))


def storable_names(features: Sequence[Feature]) -> list[str]:
    """Spell the features' names without the characters that LightGBM refuses, and keep them distinct."""
    names = [re.sub(r'[\s",:\[\]{}\0]', "_", feature.name) for feature in features]
    uses = Counter(names)
    return [name if uses[name] == 1 else f"{name}_{column}" for column, name in enumerate(names)]


def pandas_categories(features: Sequence[Feature]) -> list[list[Any]]:
    """List the categories as LightGBM would have, had it been trained on a pandas frame."""
    return [
        [_pandas_value(category, feature) for category in feature.categories]
        for feature in features
        if feature.categories is not None
    ]


def _headers(names: list[str], table: "Table", not_features: Collection[str]) -> list[str]:
    unnamed = all(name in (f"Column_{column}", str(column)) for column, name in enumerate(names))
    if table.positional and len(table.columns) == len(names) and not unnamed:
        return names
    if not unnamed or all(map(table.has, names)):
        return [table.find(name) for name in feature_names(names, len(names), table, not_features)]
    return feature_names(None, len(names), table, not_features)


def _category_codes(text: ModelText) -> dict[int, set[int]]:
    """Find the columns that LightGBM took as categorical, with the codes that it knows for each."""
    codes = {
        column: {int(code) for code in summary.split(":")} - {-1}
        for column, summary in enumerate(text.feature_summaries)
        if summary != "none" and not summary.startswith("[")
    }
    for tree in text.trees:  # After continued training, the summaries describe only the last data.
        by_set = numbers(tree, "decision_type", np.intp) & CATEGORICAL > 0
        sets = category_sets(tree)
        columns, chosen = numbers(tree, "split_feature", np.intp), numbers(tree, "threshold")
        for column, number in zip(columns[by_set].tolist(), chosen[by_set], strict=True):
            codes.setdefault(column, set()).update(sets[int(number)].tolist())
    return codes


class _Placement(NamedTuple):
    """Columns for the first lists of categories. ``rivals`` fit some list equally well, to other effect."""

    fit: float
    columns: tuple[int, ...]
    rivals: frozenset[int] = frozenset()


def place_pandas_categories(text: ModelText, table: "Table", headers: list[str]) -> dict[int, list[Any]]:
    """Find the column of each list of pandas categories, which the file gives in order but without names.

    Counting categorical columns will not do: an ordered category is split as a number, and a column of
    integers can be categorical without a list. So choose the order-keeping placement that fits best.
    """
    lists = text.pandas_categories
    categorical = _category_codes(text) if lists else {}
    best = {0: _Placement(0, ())}  # By the number of lists placed.
    for column, (header, summary) in enumerate(zip(headers, text.feature_summaries, strict=True)):
        seen = [] if summary == "none" else [float(end) for end in summary.strip("[]").split(":")]
        if not lists or not all(code.is_integer() and code >= -1 for code in seen):
            continue
        top = max(seen, default=0)
        values = _some_values(table, header)
        for placed, so_far in list(best.items()):
            if placed < len(lists) and (not seen or top < len(lists[placed])):
                evidence = 2 * (column in categorical) + (top == len(lists[placed]) - 1)
                fit = so_far.fit + evidence + 4 * _resemblance(values, lists[placed])
                candidate = _Placement(fit, (*so_far.columns, column), so_far.rivals)
                best[placed + 1] = _better(candidate, best.get(placed + 1, candidate), lists)
    if len(lists) not in best:
        raise InputError(
            "The model's pandas categories do not fit its features. Save it again with LightGBM."
        )
    if rivals := best[len(lists)].rivals:
        raise InputError(
            f"The model does not say which of {listing(headers[column] for column in sorted(rivals))} was a "
            "pandas category, and their values do not show it. Give the categories names and train it again, "
            "or pass a function that calls the model."
        )
    return dict(zip(best[len(lists)].columns, lists, strict=True))


def _some_values(table: "Table", header: str) -> list[str]:
    return table.texts(header).drop_nulls().unique().sort().head(1000).to_list() if table.has(header) else []


def _resemblance(values: list[str], categories: list[Any]) -> float:
    """Add the share of a column's values that are categories to the share that are also spelt alike."""
    feature = categorical_feature("", categories)
    spellings = {fold_value(category) for category in feature.categories or ()}
    matches = sum((feature.code(value) is not None) + (fold_value(value) in spellings) for value in values)
    return matches / max(len(values), 1)


def _better(one: _Placement, other: _Placement, lists: list[list[Any]]) -> _Placement:
    if one.fit != other.fit:
        return max(one, other)
    disputed = [
        pair
        for *pair, categories in zip(one.columns, other.columns, lists, strict=False)
        if pair[0] != pair[1]
        and categories != list(range(len(categories)))  # 0, 1, 2, … are their own codes.
    ]
    return other._replace(rivals=one.rivals.union(other.rivals, *disputed))


def _pandas_value(category: str, feature: Feature) -> object:
    if feature.category_type == "text":
        return category
    if feature.category_type == "boolean":
        return feature.code("true") == feature.code(category)
    return int(category) if category.removeprefix("-").isdecimal() else float(category)
