"""XGBoost's trees as an ``Ensemble``."""

import json
from typing import Any

import numpy as np

from evenscore.core.arrays import Indices
from evenscore.core.models.links import Link
from evenscore.core.models.trees.ensemble import NO_SET, Ensemble, Nodes, float32_edges, make_tree

_LINKS: dict[str, Link] = {
    **dict.fromkeys(("binary:logistic", "reg:logistic"), "logit"),
    **dict.fromkeys(("count:poisson", "reg:gamma", "reg:tweedie", "survival:cox", "survival:aft"), "log"),
}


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
    link = _LINKS.get(objective, "identity")
    return Ensemble(
        trees=trees,
        link="logit" if objective == "binary:logitraw" else link,
        start=_start(np.float32(parameters["base_score"].strip("[]")), link),
        divisor=1 if positive else -1,
        precision=np.float32,
        category_sets=sets,
    )


def _start(base_score: np.float32, link: Link) -> float:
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
