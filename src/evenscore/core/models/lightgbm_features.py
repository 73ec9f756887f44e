"""What a LightGBM model takes, worked out from its file and the user's table, and written into a file."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from evenscore.core.errors import InputError, listing
from evenscore.core.schema import Feature
from evenscore.core.tables import Table
from evenscore.core.trees.lightgbm import category_sets
from evenscore.core.trees.lightgbm_text import CATEGORICAL, ModelText, numbers


def read_features(
    text: ModelText, table: Table, not_features: Collection[str]
) -> tuple[tuple[Feature, ...], tuple[int, ...]]:
    """Return the features under the table's headers, and the columns whose categories are their own codes."""
    headers = _headers(text.feature_names, table, not_features)
    codes = _category_codes(text)
    from_pandas = _place_pandas_categories(text, table, headers, codes.keys())
    features = [Feature(header) for header in headers]
    for column, known in codes.items():
        features[column] = Feature(headers[column], tuple(map(str, sorted(known))), "number")
    for column, categories in from_pandas.items():
        features[column] = _pandas_feature(headers[column], categories)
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


def _headers(names: list[str], table: Table, not_features: Collection[str]) -> list[str]:
    unnamed = all(name in (f"Column_{column}", str(column)) for column, name in enumerate(names))
    if table.positional and len(table.columns) == len(names) and not unnamed:
        return names
    if not unnamed or all(map(table.has, names)):
        return [table.find(name) for name in names]
    headers = [feature.name for feature in table.infer_features(without=not_features)]
    if len(headers) != len(names):
        raise InputError(
            f"The model was trained without column names, so it takes the table's columns in order. It needs "
            f"{len(names)}, and the table offers {len(headers)}: {listing(headers)}. Name with --drop those "
            "that are not features, or train the model with feature names."
        )
    return headers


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


def _place_pandas_categories(
    text: ModelText, table: Table, headers: list[str], categorical: Collection[int]
) -> dict[int, list[Any]]:
    """Find the column of each list of pandas categories, which the file gives in order but without names.

    Counting categorical columns will not do: an ordered category is split as a number, and a column of
    integers can be categorical without a list. So choose the order-keeping placement that best fits the data.
    """
    lists = text.pandas_categories
    if not lists:
        return {}
    placements: dict[int, tuple[float, tuple[int, ...]]] = {0: (0.0, ())}  # The best, by lists placed so far.
    for column, (header, summary) in enumerate(zip(headers, text.feature_summaries, strict=True)):
        seen = [] if summary == "none" else [float(end) for end in summary.strip("[]").split(":")]
        if not all(code.is_integer() and code >= -1 for code in seen):
            continue
        present = (
            table.texts(header).drop_nulls().unique(maintain_order=True).head(1000)
            if table.has(header)
            else []
        )
        for placed, (fit, columns) in list(placements.items()):
            if placed == len(lists) or max(seen, default=-1) >= len(lists[placed]):
                continue
            feature = _pandas_feature(header, lists[placed])
            known = sum(feature.code(value) is not None for value in present) / max(len(present), 1)
            spans_list = max(seen, default=0) == len(lists[placed]) - 1
            candidate = (fit + 4 * known + (column in categorical) + spans_list / 2, (*columns, column))
            placements[placed + 1] = max(candidate, placements.get(placed + 1, candidate))
    if len(lists) not in placements:
        raise InputError(
            "The model's pandas categories do not fit its features. Save it again with LightGBM."
        )
    return dict(zip(placements[len(lists)][1], lists, strict=True))


def _pandas_feature(header: str, categories: list[Any]) -> Feature:
    kinds, texts = set(map(type, categories)), tuple(map(str, categories))
    if kinds == {bool}:
        return Feature(header, tuple(text.lower() for text in texts), "boolean")
    return Feature(header, texts, "number" if kinds <= {int, float} else "text")


def _pandas_value(category: str, feature: Feature) -> object:
    if feature.category_type == "text":
        return category
    if feature.category_type == "boolean":
        return feature.code("true") == feature.code(category)
    return int(category) if category.removeprefix("-").isdecimal() else float(category)
