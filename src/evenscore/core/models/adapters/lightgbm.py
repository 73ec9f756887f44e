"""LightGBM's boosters, their scikit-learn wrappers, and their text files."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec
import numpy as np
from msgspec import Struct

from evenscore.core.arrays import Matrix, Vector
from evenscore.core.data.names import fold_value
from evenscore.core.data.schema import Feature
from evenscore.core.errors import InputError, listing
from evenscore.core.models.features import (
    categorical_feature,
    category_value,
    declared_directions,
    feature_names,
    with_spelling_rule,
)
from evenscore.core.models.links import Link, Loss, to_margin
from evenscore.core.models.model import ScoredClass, StoredModel
from evenscore.core.models.outputs import (
    custom_objective,
    not_fitted,
    one_score_each,
    positive_class,
    several_outputs,
)
from evenscore.core.models.trees.ensemble import Ensemble
from evenscore.core.models.trees.kernel import Kernel
from evenscore.core.models.trees.lightgbm import CATEGORICAL, ModelText, category_sets, from_lightgbm, numbers
from evenscore.core.models.trees.model import TreeModel

if TYPE_CHECKING:
    import lightgbm

    from evenscore.core.data.tables import Table


_FILE = "model.txt"
_LINKS: dict[str, Link] = {
    **dict.fromkeys(("binary", "cross_entropy", "multiclass", "multiclassova"), "logit"),
    **dict.fromkeys(("poisson", "gamma", "tweedie"), "log"),
}
# These do more to the sum of the trees than a link does, as does the option ``sqrt``.
_INDIRECT = {"cross_entropy_lambda", "multiclass", "multiclassova", "sqrt"}
_ROWS_FOR_THREADS = 1000


class LightGBMSettings(Struct, frozen=True):
    """What the model's file does not say.

    ``self_coded`` lists the categorical columns that were given as integers and not as pandas categories.
    ``prediction`` holds a scikit-learn wrapper's options for ``Booster.predict``.
    """

    scored_class: ScoredClass = 1
    self_coded: tuple[int, ...] = ()
    prediction: dict[str, Any] = {}


class LightGBMModel(TreeModel):
    def __init__(
        self, text: ModelText, features: tuple[Feature, ...], link: Link, settings: LightGBMSettings
    ) -> None:
        self.text, self.features, self.link, self.settings = text, features, link, settings
        self.scored_class = settings.scored_class

    @classmethod
    def adapt(
        cls, source: Any, table: "Table", *, positive: object = None, not_features: Collection[str] = ()
    ) -> "LightGBMModel":
        """Adapt a ``Booster``, a scikit-learn wrapper or a text file to the rows of a table."""
        text = _read_file(Path(source)) if isinstance(source, str | Path) else _read_object(source)
        link = _link(text, source, positive)
        features, self_coded = read_features(text, table, not_features)
        options = source.get_params() if hasattr(source, "get_params") else {}
        classes = getattr(source, "classes_", range(max(int(text.header["num_class"]), 2)))
        settings = LightGBMSettings(
            positive_class(positive, classes) if link == "logit" else 1,
            self_coded,
            {key: value for key, value in options.items() if key.startswith("pred_early_stop")},
        )
        model = cls(text, features, link, settings)
        model.needs_offset = link == "log" and _had_init_score(text)
        model.accelerate(model.ensemble())
        return model

    @classmethod
    def train(
        cls,
        features: tuple[Feature, ...],
        values: Matrix,
        labels: Vector,
        *,
        link: Link,
        weights: Vector | None = None,
        seed: int = 0,
        **parameters: Any,
    ) -> "LightGBMModel":
        """Train the model that ``fit`` uses when it is given none."""
        import lightgbm

        defaults = {
            "objective": {"logit": "binary", "log": "poisson", "identity": "regression"}[link],
            "num_iterations": 150,
            "num_leaves": 16,
            "learning_rate": 0.07,
            "seed": seed,
            "deterministic": True,
            "force_col_wise": True,
            "verbose": -1,
        }
        data = lightgbm.Dataset(
            values,
            labels.astype(np.float32),
            weight=None if weights is None else weights.astype(np.float32),
            feature_name=storable_names(features),
            categorical_feature=[at for at, feature in enumerate(features) if feature.categories is not None],
        )
        booster = lightgbm.train(defaults | parameters, data)
        booster.pandas_categorical = [  # As LightGBM lists them when it is trained on a pandas frame.
            [category_value(each, text) for text in each.categories]
            for each in features
            if each.categories is not None
        ]
        model = cls(_read_object(booster), features, link, LightGBMSettings())
        model.accelerate(model.ensemble())
        return model

    @classmethod
    def restore(
        cls, stored: StoredModel, features: tuple[Feature, ...], folder: Path, *, allow_pickle: bool
    ) -> "LightGBMModel":
        text = ModelText.parse((folder / _FILE).read_bytes().decode())
        model = cls(text, features, stored.link, msgspec.convert(stored.settings, LightGBMSettings))
        if stored.settings.get("kernel_agrees") and (ensemble := model.ensemble()):
            model.kernel = Kernel(ensemble, features, model.link)
        return model

    def save(self, folder: Path) -> StoredModel:
        (folder / _FILE).write_bytes(str(self.text).encode())
        settings = msgspec.json.decode(msgspec.json.encode(self.settings))
        return StoredModel("lightgbm", self.link, settings | {"kernel_agrees": self.kernel is not None})

    @property
    def loss(self) -> Loss:
        power = _parameter(self.text, "tweedie_variance_power")
        return Loss.named(" ".join(self.text.objective[:1]), power) or super().loss

    def monotone_directions(self) -> tuple[int, ...]:
        is_one_sum = self.text.header["num_class"] == "1"  # The difference of two rising sums may fall.
        constraints = self.text.header.get("monotone_constraints") if is_one_sum else None
        return declared_directions(constraints, self.features, self.scored_class)

    @cached_property
    def booster(self) -> "lightgbm.Booster":
        import lightgbm

        return lightgbm.Booster(model_str=str(self.text))

    @cached_property
    def codes(self) -> dict[int, Vector]:
        """For each categorical column, the number that the trees know each category by."""
        return {
            column: np.array(categories, float)
            if column in self.settings.self_coded
            else np.arange(len(categories), dtype=float)
            for column, feature in enumerate(self.features)
            if (categories := feature.categories) is not None
        }

    @cached_property
    def divisor(self) -> float | None:
        """What the sum of the trees is divided by to give the margin, if the margin is that simple."""
        if _INDIRECT.intersection(self.text.objective) or self.settings.prediction.get("pred_early_stop"):
            return None
        options = dict(word.split(":") for word in self.text.objective if ":" in word)
        averaged = len(self.text.trees) if "average_output" in self.text.header else 1
        return (1 if self.scored_class else -1) * averaged / float(options.get("sigmoid", 1))

    def ensemble(self) -> Ensemble | None:
        if self.divisor is None:
            return None
        return from_lightgbm(self.text, link=self.link, divisor=self.divisor, codes=self.codes)

    def native_values(self, values: Matrix) -> Matrix:
        """Turn encoded rows into what LightGBM takes. An unseen category is missing, as it is from pandas."""
        values = values.copy()
        for column, codes in self.codes.items():
            values[:, column] = np.append(codes, np.nan)[np.fmax(values[:, column], -1).astype(np.intp)]
        return values

    def native_margins(self, values: Matrix, unseen: Sequence[str] = ()) -> Vector:
        answer = self.booster.predict(
            self.native_values(values),
            raw_score=self.divisor is not None,
            num_threads=1 if len(values) < _ROWS_FOR_THREADS else 0,
            **self.settings.prediction,
        )
        if self.divisor is not None:
            return np.asarray(answer, np.float64) / self.divisor
        return to_margin(one_score_each(np.asarray(answer), len(values), self.scored_class), self.link)


def _read_object(source: Any) -> ModelText:
    """Take the trees that the model's own ``predict`` uses: after early stopping, those up to the best."""
    if hasattr(source, "get_params"):
        if not source.__sklearn_is_fitted__():
            raise not_fitted(source)
        source = source.booster_
    return ModelText.parse(source.model_to_string())


def _read_file(path: Path) -> ModelText:
    import lightgbm

    try:
        content = path.read_text(encoding="utf-8-sig")
        if "\nend of parameters" not in content:
            raise ValueError("it is cut short")
        return _read_object(lightgbm.Booster(model_str=str(ModelText.parse(content))))
    except (ValueError, lightgbm.basic.LightGBMError) as error:
        raise InputError(
            f"{path} is not a whole LightGBM model: {str(error).strip()}. Write it again with save_model."
        ) from error


def _parameter(text: ModelText, name: str) -> str | None:
    found = re.search(rf"^\[{name}: (.*)\]$", text.footer, re.MULTILINE)
    return found and found[1]


def _had_init_score(text: ModelText) -> bool:
    """LightGBM adds the labels' mean to its first tree, and sets that tree's shrinkage to 1, unless it was
    given an ``init_score``.
    """
    from_average = _parameter(text, "boost_from_average") == "1"
    is_boosted = _parameter(text, "boosting") in ("gbdt", "goss")
    return from_average and is_boosted and any(float(tree["shrinkage"]) != 1 for tree in text.trees[:1])


def _link(text: ModelText, source: Any, positive: object) -> Link:
    objective = text.objective[0] if text.objective else "custom"
    if objective == "custom" and (classes := int(text.header["num_class"])) > 1:
        raise several_outputs(classes)
    if type(source).__name__ == "LGBMRanker":
        return "identity"
    if objective == "custom" and (positive is not None or hasattr(source, "classes_")):
        return custom_objective()
    return _LINKS.get(objective, "identity")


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
        values = list(table.texts(header).drop_nulls().unique().sort()[:1000]) if table.has(header) else []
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
