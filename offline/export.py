"""Folding a bundle's policy into an ordinary LightGBM model file.

An increasing transform of a feature is a move of that feature's thresholds, an effect is one more tree,
and a linear calibrator rescales the leaves.
"""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from evenscore.core.arrays import Vector
from evenscore.core.atomic import replacing
from evenscore.core.bundle.bundle import Bundle
from evenscore.core.data.schema import Rows
from evenscore.core.errors import InputError
from evenscore.core.models.adapters.lightgbm import LightGBMModel
from evenscore.core.models.trees.ensemble import NEARLY_ZERO, probe_rows
from evenscore.core.models.trees.lightgbm import (
    CATEGORICAL,
    DEFAULT_LEFT,
    NAN_IS_MISSING,
    ZERO_IS_MISSING,
    Fields,
    ModelText,
    missing_goes_left,
    numbers,
    spelled,
    split_edges,
)
from evenscore.core.policy.calibrators import LinearCalibrator
from evenscore.core.policy.effects import CategoryEffect, StepEffect
from evenscore.core.policy.floats import float_ranks, ranked_floats
from evenscore.core.policy.policy import Policy
from evenscore.core.policy.transforms import Transform

_PROBES = 2000


class _Split(NamedTuple):
    """Sends the steps or categories from ``first`` to just before ``middle`` left. Leaf n is ``~n``."""

    first: int
    middle: int
    left: int
    right: int
    leaves: int


def export(bundle: Bundle | str | Path, out: str | Path) -> None:
    """Write a LightGBM text file whose ``predict`` gives a bundle's scores, with no evenscore installed.

    The file takes the same input as the bundle's own model, and keeps the same monotone directions.
    If the scores could not be the same, nothing is written, and an ``InputError`` says why.

    Parameters
    ----------
    bundle : Bundle or path
        A bundle whose model is LightGBM.
    out : path
        The file to write.

    Examples
    --------
    >>> import lightgbm
    >>> result = evenscore.fit(
    ...     evenscore.lending(2000), label="default", positive=1, favorable="low",
    ...     group="sex", reference="male", bias_cut=0.3,
    ... )
    >>> evenscore.export(result.bundle, "fair_model.txt")
    >>> lightgbm.Booster(model_file="fair_model.txt").feature_name()[:2]
    ['income', 'occupation']
    """
    out = Path(out)
    if not isinstance(bundle, Bundle):
        if Path(bundle).resolve() in out.resolve().parents:
            raise InputError(f"{out} is inside the bundle, which it could damage. Choose another --out.")
        bundle = Bundle.load(bundle)
    model, detector = bundle.model, bundle.manifest.detector
    if not isinstance(model, LightGBMModel):
        raise _refusal("its model is not a LightGBM model")
    if detector is not None and detector.mode == "enforce":
        raise _refusal("IGD in enforce mode changes decisions by group, which a model file cannot do")
    folded = _fold(model, bundle.manifest.policy)
    _check(folded, bundle, model)
    with replacing(out) as draft:
        draft.write_bytes(str(folded).encode())


def _fold(model: LightGBMModel, policy: Policy) -> ModelText:
    calibrator, trees = policy.calibrator, list(model.text.trees)
    if model.text.has_linear_trees:
        raise _refusal("its model has linear trees, whose leaves also read the features")
    if model.divisor is None:
        raise _refusal(
            "its model's objective or prediction options do more to the sum of the trees than a link"
        )
    if not isinstance(calibrator, LinearCalibrator):
        raise _refusal(
            "its calibrator is curved, and only a line can be folded into the leaves. Fit again with "
            "--calibration linear"
        )

    for transform in reversed(policy.transforms):
        trees = _move_thresholds(trees, transform, model.features[transform.column].name)
    trees = [_rescale(tree, calibrator.slope / model.divisor) for tree in trees]
    for effect in policy.effects:
        if not isinstance(effect, StepEffect | CategoryEffect):
            name, kind = model.features[effect.column].name, effect.__struct_config__.tag
            raise _refusal(f"the effect of {name!r} is a {kind}, and trees make steps")
        trees.append(_rescale(effect_tree(effect, model.codes.get(effect.column)), calibrator.slope))
    trees[0] = _rescale(trees[0], 1.0, calibrator.intercept)

    header = {key: value for key, value in model.text.header.items() if key != "average_output"}
    if model.link == "logit":
        header["objective"] = "binary sigmoid:1"
    return replace(model.text, header=header, trees=tuple(trees))


def _rescale(tree: Fields, slope: float, intercept: float = 0.0) -> Fields:
    return tree | {
        key: spelled(slope * numbers(tree, key) + intercept) for key in ("leaf_value", "internal_value")
    }


def _move_thresholds(trees: list[Fields], transform: Transform, name: str) -> list[Fields]:
    chosen = [numbers(tree, "split_feature") == transform.column for tree in trees]
    edges = np.unique(np.concatenate([split_edges(tree)[on] for tree, on in zip(trees, chosen, strict=True)]))
    new_edges = _greatest_within(transform, edges)
    moves_zero = transform(np.zeros(1)).item() != 0

    moved = []
    for tree, on in zip(trees, chosen, strict=True):
        thresholds, kinds = numbers(tree, "threshold"), numbers(tree, "decision_type", np.intp)
        zero_is_missing = kinds & ZERO_IS_MISSING > 0
        if moves_zero and zero_is_missing[on].any():
            raise _refusal(f"its model reads a zero in {name!r} as missing, and the transform moves zero")
        thresholds[on] = new_edges[edges.searchsorted(split_edges(tree)[on])]
        # A split that never saw NaN sends it the way of zero, which may now lie on the other side.
        stated = NAN_IS_MISSING + DEFAULT_LEFT * missing_goes_left(tree)
        kinds = np.where(on & ~zero_is_missing, stated, kinds)
        moved.append(tree | {"threshold": spelled(thresholds), "decision_type": spelled(kinds)})
    return moved


def _greatest_within(increasing: Callable[[Vector], Vector], limits: Vector) -> Vector:
    """For each limit, find the greatest float that a function does not take above it.

    An inverse would be off by a rounding error, so this bisects the floats themselves, numbered in order.
    """
    high = float_ranks(np.full(len(limits), np.inf))
    low = -high
    with np.errstate(over="ignore", invalid="ignore"):
        for _ in range(64):
            middle = (low >> 1) + (high >> 1) + (low & high & 1)
            within = increasing(ranked_floats(middle)) <= limits
            low, high = np.where(within, middle, low), np.where(within, high, middle)
    return ranked_floats(low)


def _check(folded: ModelText, bundle: Bundle, model: LightGBMModel) -> None:
    """Have LightGBM itself predict from the new file, at and just above its thresholds."""
    columns = np.concatenate([numbers(tree, "split_feature") for tree in folded.trees])
    edges = np.concatenate([split_edges(tree) for tree in folded.trees])
    rows = probe_rows(
        model.features, lambda column: edges[(columns == column) & (abs(edges) < 1e38)], count=_PROBES
    )
    rows[abs(rows) <= NEARLY_ZERO] = 0  # LightGBM would, before it reads any threshold.
    exported = LightGBMModel(folded, model.features, model.link, model.settings)
    scores = np.asarray(exported.booster.predict(model.native_values(rows)))
    expected = bundle.scorer.mitigated(Rows(rows))
    if not np.allclose(scores, expected, rtol=0, atol=1e-9 * abs(expected).max()):
        raise _refusal(
            f"the file's scores would differ from the bundle's by {abs(scores - expected).max():.2g}"
        )


def _refusal(reason: str) -> InputError:
    return InputError(
        f"The bundle cannot be exported exactly: {reason}. As it is, `evenscore serve` and `score` take it."
    )


def effect_tree(effect: StepEffect | CategoryEffect, codes: Vector | None) -> Fields:
    """Make a balanced tree with a leaf for each offset. ``codes`` are what LightGBM calls the categories."""
    count = len(effect.offsets)
    # The root sends missing values and unseen categories right, to the last leaf.
    splits = [_Split(0, count, 1 if count > 1 else ~0, ~count, count + 1), *_halve(0, count, number=1)]
    tree = {
        "num_leaves": str(count + 1),
        "num_cat": "0",
        "split_feature": spelled([effect.column] * len(splits)),
        "split_gain": spelled([0] * len(splits)),
        "left_child": spelled([split.left for split in splits]),
        "right_child": spelled([split.right for split in splits]),
        "leaf_value": spelled([*effect.offsets, effect.missing]),
        "internal_value": spelled([0] * len(splits)),
        # No rows trained this tree, and Shapley values divide by these counts.
        "leaf_count": spelled([1] * (count + 1)),
        "internal_count": spelled([split.leaves for split in splits]),
        "shrinkage": "1",
    }
    if isinstance(effect, StepEffect):
        edges = (*effect.edges, np.inf)
        return tree | {
            "threshold": spelled([edges[split.middle - 1] for split in splits]),
            "decision_type": spelled([NAN_IS_MISSING] * len(splits)),
        }
    assert codes is not None
    sets = [_bit_set(codes[split.first : split.middle]) for split in splits]
    return tree | {
        "num_cat": str(len(splits)),
        "threshold": spelled(range(len(splits))),
        "decision_type": spelled([CATEGORICAL + NAN_IS_MISSING] * len(splits)),
        "cat_boundaries": spelled(np.cumsum([0, *map(len, sets)])),
        "cat_threshold": spelled(np.concatenate(sets)),
    }


def _halve(first: int, end: int, *, number: int) -> list[_Split]:
    """List the splits that tell the leaves from ``first`` to ``end`` apart, numbered from ``number``."""
    if end - first < 2:
        return []
    middle = (first + end) // 2
    lower = _halve(first, middle, number=number + 1)
    upper = _halve(middle, end, number=number + 1 + len(lower))
    left, right = number + 1 if lower else ~first, number + 1 + len(lower) if upper else ~middle
    return [_Split(first, middle, left, right, end - first), *lower, *upper]


def _bit_set(codes: Vector) -> np.typing.NDArray[np.uint32]:
    bits = np.zeros(32 * (int(codes.max(initial=0)) // 32 + 1), bool)
    bits[codes.astype(np.intp)] = True
    return np.packbits(bits, bitorder="little").view("<u4")
