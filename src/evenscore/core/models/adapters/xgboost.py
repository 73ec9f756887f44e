"""XGBoost boosters, their scikit-learn wrappers, their JSON and UBJSON files, and their trees."""

import json
import warnings
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from msgspec import to_builtins
from scipy.special import softmax

from evenscore.core.arrays import Indices, Matrix, Vector
from evenscore.core.data.schema import Feature
from evenscore.core.errors import InputError
from evenscore.core.extras import import_extra
from evenscore.core.models.features import (
    categorical_feature,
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
    returns_labels,
    several_outputs,
)
from evenscore.core.models.trees.ensemble import NO_SET, Ensemble, Nodes, float32_edges, make_tree
from evenscore.core.models.trees.model import TreeModel

if TYPE_CHECKING:
    from evenscore.core.data.tables import Table

_FILE = "model.ubj"
_LINKS: dict[str, Link] = {
    **dict.fromkeys(("binary:logistic", "binary:logitraw", "reg:logistic"), "logit"),
    **dict.fromkeys(("multi:softmax", "multi:softprob"), "logit"),
    **dict.fromkeys(("count:poisson", "reg:gamma", "reg:tweedie", "survival:aft", "survival:cox"), "log"),
}


@dataclass(eq=False, repr=False)
class XGBoostModel(TreeModel):
    """``missing`` is the number that stood for a missing value in training, if it was not NaN.

    ``outputs`` counts the classes of a model that has trees for each.
    """

    booster: Any
    features: tuple[Feature, ...]
    link: Link
    scored_class: ScoredClass = 1
    missing: float | None = None
    outputs: int = 1
    monotone: tuple[int, ...] = ()
    file: bytes | None = None

    def __post_init__(self) -> None:
        self._categorical = np.array([feature.categories is not None for feature in self.features])
        if self.missing is None and self.outputs == 1 and isinstance(self.scored_class, int):
            self.accelerate(from_xgboost(self.booster, positive=self.scored_class))

    @classmethod
    def adapt(
        cls, source: Any, table: "Table", *, positive: object, not_features: Collection[str]
    ) -> "XGBoostModel":
        source = _load(source) if isinstance(source, Path) else source
        is_wrapper = hasattr(source, "get_booster")
        try:
            booster = source.get_booster() if is_wrapper else source
        except AttributeError as error:
            raise not_fitted(source) from error
        link, outputs = _link(booster)
        names = feature_names(booster.feature_names, booster.num_features(), table, not_features)
        features = _features(booster, names, table)  # Before slicing, which forgets the categories.
        trees = _learner(booster)["gradient_booster"]
        constraints = trees.get("gbtree", trees).get("tree_train_param", {}).get("monotone_constraints")
        # After early stopping, a wrapper predicts with the best rounds and a Booster with all of them.
        has_trees = trees["name"] != "gblinear"
        if (is_wrapper or booster.attr("scikit_learn")) and booster.attr("best_iteration") and has_trees:
            booster = booster[: booster.best_iteration + 1]
        saved_with = json.loads(booster.attr("scikit_learn") or "{}")  # XGBoost 1 kept a wrapper's options.
        missing = float(np.array(getattr(source, "missing", saved_with.get("missing")), float))
        missing_code = None if np.isnan(missing) else missing
        if positive is not None and _learner(booster)["objective"]["name"] == "reg:squarederror":
            from evenscore.core.models.trials import trial_table

            # A custom objective is stored as squared error. Fitted to classes, that would stay near 0 to 1.
            rows = trial_table(table).encode(features)
            answers = cls(booster, features, link, missing=missing_code).margins(rows.values)
            link = custom_objective() if answers.min() < -0.5 and abs(answers).max() < 30 else "identity"
        scored_class = positive_class(positive, range(max(outputs, 2))) if link == "logit" else 1
        monotone = declared_directions(constraints if outputs == 1 else None, features, scored_class)
        return cls(booster, features, link, scored_class, missing_code, outputs, monotone)

    @classmethod
    def restore(
        cls, stored: StoredModel, features: tuple[Feature, ...], folder: Path, *, allow_pickle: bool
    ) -> "XGBoostModel":
        path = folder / _FILE
        missing, outputs = stored.settings["missing"], stored.settings.get("outputs", 1)
        settings = stored.link, stored.scored_class, missing, outputs, stored.monotone
        return cls(_load(path), features, *settings, file=path.read_bytes())

    @cached_property
    def loss(self) -> Loss:
        objective = _learner(self.booster)["objective"]
        if objective["name"].startswith("survival:"):  # Its labels are censored times.
            return Loss("ranking")
        power = objective.get("tweedie_regression_param", {}).get("tweedie_variance_power")
        return Loss.named(objective["name"], power) or Loss.usual(self.link)

    def native_margins(self, values: Matrix, unseen: Sequence[str] = ()) -> Vector:
        absent = self._categorical & (values < 0) | (values == self.missing)
        limit = np.finfo(np.float32).max
        data = import_extra("xgboost", extra="xgboost").DMatrix(
            np.where(absent, np.nan, values.clip(-limit, limit)),
            feature_types=self.booster.feature_types,
            enable_categorical=True,
        )
        answer = self.booster.predict(data, output_margin=True, validate_features=False)
        margins: Vector = answer.astype(np.float64)
        if self.outputs > 2:
            shares = softmax(margins, axis=1)
            return to_margin(one_score_each(shares, len(values), self.scored_class), "logit")
        if self.outputs == 2:
            margins = margins[:, 1] - margins[:, 0]
        return margins if self.scored_class else -margins

    def monotone_directions(self) -> tuple[int, ...]:
        return self.monotone or super().monotone_directions()

    def save(self, folder: Path) -> StoredModel:
        (folder / _FILE).write_bytes(self.file or self.booster.save_raw("ubj"))
        settings = {"scored_class": to_builtins(self.scored_class), "missing": self.missing}
        settings |= {"outputs": self.outputs} if self.outputs > 1 else {}
        return StoredModel("xgboost", self.link, settings, self.monotone if any(self.monotone) else ())


def _load(path: Path) -> Any:
    xgboost = import_extra("xgboost", extra="xgboost")
    content = path.read_bytes().lstrip()  # Given a path, XGBoost would go by its suffix.
    if not content.startswith(b"{"):
        raise InputError(
            f"{path} is in XGBoost's old binary format, which XGBoost no longer reads. Load it with the "
            "version that wrote it, and call save_model('model.json')."
        )
    try:
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # That the file is old.
            return xgboost.Booster(model_file=bytearray(content))
    except (xgboost.core.XGBoostError, UnicodeDecodeError) as error:
        raise InputError(
            f"{path} is not a whole model that XGBoost {xgboost.__version__} can read. Write it again with "
            "save_model, or install the version of XGBoost that wrote it."
        ) from error


def _learner(booster: Any) -> Any:
    return json.loads(booster.save_config())["learner"]


def _link(booster: Any) -> tuple[Link, int]:
    learner = _learner(booster)
    objective, shape = learner["objective"]["name"], learner["learner_model_param"]
    outputs = max(int(shape["num_class"]), int(shape.get("num_target", 1)))
    if outputs > 1 and not objective.startswith("multi:"):
        raise several_outputs(outputs)
    if objective == "binary:hinge":
        raise returns_labels()
    return _LINKS.get(objective, "identity"), outputs


def recorded_categories(booster: Any) -> dict[int, list[Any]]:
    """Return the categories of each column that has some. XGBoost records them from version 3.1."""
    if "c" not in (booster.feature_types or ()) or not hasattr(booster, "get_categories"):
        return {}
    stored = booster.get_categories(export_to_arrow=True)
    columns = [] if stored.empty() else stored.to_arrow()
    return {at: known.to_pylist() for at, (_, known) in enumerate(columns) if known is not None}


def _features(booster: Any, names: list[str], table: "Table") -> tuple[Feature, ...]:
    features, recorded = list(map(Feature, names)), recorded_categories(booster)
    for column, kind in enumerate(booster.feature_types or ()):
        if kind == "c":
            known = recorded[column] if column in recorded else _frames_categories(names[column], table)
            features[column] = with_spelling_rule(categorical_feature(names[column], known), table)
    return tuple(features)


def _frames_categories(name: str, table: "Table") -> list[Any]:
    """An older model knows a category only by its place in the frame that it is given."""
    own, header = table.own_rows(), table.find(name)
    if own is None or header not in own or own[header].dtype.name != "category":
        raise InputError(
            f"The XGBoost model does not record the categories of {name!r}, as versions from 3.1 do. "
            "Give a pandas frame in which the column has the categories that it had in training, or pass a "
            "function that calls the model."
        )
    return list(own[header].cat.categories)


def from_xgboost(booster: Any, *, positive: int = 1) -> Ensemble | None:
    """Convert a ``Booster`` with one output. A linear one gives None.

    ``positive`` is the class that a classifier is to score.
    """
    learner = json.loads(booster.save_raw("json"))["learner"]
    boosting, parameters = learner["gradient_booster"], learner["learner_model_param"]
    if boosting["name"] == "gblinear" or max(int(parameters["num_class"]), int(parameters["num_target"])) > 1:
        return None
    model = boosting.get("gbtree", boosting)["model"]
    weights = boosting.get("weight_drop") or [1.0] * len(model["trees"])

    trees: list[Nodes] = []
    sets: list[Indices] = []
    for tree, weight in zip(model["trees"], weights, strict=True):
        trees.append(_convert(tree, weight, first_set=len(sets)))
        segments = zip(tree["categories_segments"], tree["categories_sizes"], strict=True)
        sets += [np.array(tree["categories"][first : first + size], np.intp) for first, size in segments]

    objective = learner["objective"]["name"]
    return Ensemble(
        trees=trees,
        link=_LINKS.get(objective, "identity"),
        start=_start(np.float32(parameters["base_score"].strip("[]")), objective),
        divisor=1 if positive else -1,
        precision=np.float32,
        category_sets=sets,
    )


def _start(base_score: np.float32, objective: str) -> float:
    link = "identity" if objective == "binary:logitraw" else _LINKS.get(objective)
    if link == "logit":
        return -float(np.log(float(1 / base_score - 1)))
    return float(np.log(float(base_score)) if link == "log" else base_score)


def _convert(tree: dict[str, Any], weight: float, *, first_set: int) -> Nodes:
    conditions = np.array(tree["split_conditions"], np.float32)  # At a leaf, its value.
    left, right = np.array(tree["left_children"]), np.array(tree["right_children"])
    category_set = np.full(len(left), NO_SET)
    category_set[tree["categories_nodes"]] = first_set + np.arange(len(tree["categories_nodes"]))
    # XGBoost goes left when the value is below the condition, and right when it is in the set.
    mirrored = category_set != NO_SET
    return make_tree(
        column=tree["split_indices"],
        threshold=float32_edges(np.nextafter(conditions, np.float32(-np.inf))),
        missing_left=np.array(tree["default_left"], bool) != mirrored,
        category_set=category_set,
        left=np.where(mirrored & (left >= 0), right, left),
        right=np.where(mirrored, left, right),
        value=conditions * np.float32(weight),
    )
