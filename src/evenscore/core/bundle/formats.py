"""Which format number a bundle needs.

A reader ignores fields that it does not know, so an older evenscore would score a newer bundle wrongly and
never notice. A bundle therefore has format 1 only if all that decides its scores is in format 1's vocabulary.
"""

from collections.abc import Iterator
from typing import Any

import msgspec

from evenscore.core.models.model import StoredModel

BUNDLE_FORMAT = 2
"""The newest format. Every earlier one is read too."""

# These two tables describe a released format, and never change. A shape is an object's tag and its keys.
_FORMAT_1_SHAPES = {
    "features favorable",
    "name categories category_type",
    "transforms effects calibrator",
    "global: column focal_point compression",
    "asymmetric: column focal_point below above",
    "local: column focal_point compression width",
    "step: column edges offsets missing",
    "curve: column knots offsets missing",
    "category: column offsets missing",
    "isotonic: knots levels",
    "spline: knots levels",
    "logistic: slope intercept",
    "linear: slope intercept",
    "mode target rules",
    "attribute group counterfactual tau classifier",
    "name values reference",
    "name values reference parts",
    "flip: column group_value reference_value",
    "transport: moves",
    "column ordering cuts targets",
    "direction ranks",
    "linear: inputs weights intercept",
    "skops: inputs content",
    "ramps indicators",
}
_FORMAT_1_SETTINGS = {
    "catboost": "scored_class",
    "function": "scored_class",
    "lightgbm": "scored_class self_coded prediction kernel_agrees",
    "onnx": "scored_class",
    "remote": "url protocol field output scored_class timeout retries batch_rows budget",
    "sklearn": "scored_class",
    "xgboost": "scored_class missing",
}


def format_needed(model: StoredModel, *decisive: object) -> int:
    """Return the oldest format whose readers score a bundle with these parts as this evenscore does."""
    settings = _FORMAT_1_SETTINGS.get(model.kind)
    model_is_known = settings is not None and set(model.settings) <= set(settings.split())
    shapes = set(_shapes(msgspec.to_builtins(decisive)))
    return 1 if model_is_known and shapes <= _FORMAT_1_SHAPES else BUNDLE_FORMAT


def _shapes(node: Any) -> Iterator[str]:
    if isinstance(node, dict):
        tag = f"{node['type']}: " if "type" in node else ""
        yield tag + " ".join(key for key in node if key != "type")
        node = list(node.values())
    if isinstance(node, list | tuple):
        for part in node:
            yield from _shapes(part)
