"""What a bundle keeps of the holdout rows, for reasons to be measured against."""

import hashlib
import io
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from evenscore.core.arrays import Vector
from evenscore.core.data.schema import Rows
from evenscore.core.errors import InputError
from evenscore.core.explain import sampled_shapley
from evenscore.core.explain.dependence import systematic_sample
from evenscore.core.explain.tree_shapley import TreePaths
from evenscore.core.policy.policy import Policy
from evenscore.core.policy.scorer import Scorer

BASELINE_FILE = "reasons.npz"
BASELINE_FORMAT = 1

_MOST_ROWS = 100_000


def measure_baseline(scorer: Scorer, rows: Rows, weights: Vector, *, seed: int = 0) -> bytes:
    """Summarise a population for the corrected model, and for the original one that shadow mode serves."""
    if len(rows) > _MOST_ROWS:
        random = np.random.default_rng(seed)
        order = random.permutation(len(rows))
        rows = rows.take(order[systematic_sample(weights[order], _MOST_ROWS, random)])
        weights = np.ones(_MOST_ROWS)
    model, policy = scorer.model, scorer.policy
    means = [np.average(effect(rows.values[:, effect.column]), weights=weights) for effect in policy.effects]
    arrays: dict[str, Any] = {"format": BASELINE_FORMAT, f"effects.{_key(policy.effects)}.means": means}
    paths = TreePaths.of(getattr(model, "kernel", None))
    for transforms in dict.fromkeys([policy.transforms, ()]):
        values = Policy(transforms).transform(rows.values)
        summary = paths.summarize(values, weights) if paths else None
        summary = summary or sampled_shapley.summarize(model, Rows(values, rows.unseen), weights, seed)
        arrays |= {f"model.{_key(transforms)}.{name}": array for name, array in (summary or {}).items()}
    np.savez_compressed(file := io.BytesIO(), **arrays)
    return file.getvalue()


def read_baseline(content: bytes, policy: Policy) -> dict[str, NDArray[Any]] | None:
    """Return the model's summary and the effects' ``means``, unless they were made for another policy."""
    with np.load(io.BytesIO(content)) as arrays:
        if (found := int(arrays["format"])) != BASELINE_FORMAT:
            raise InputError(
                f"The bundle's {BASELINE_FILE} has format {found}, and this evenscore reads format "
                f"{BASELINE_FORMAT}. Upgrade evenscore."
            )
        summary, effects = (
            {name.removeprefix(prefix): arrays[name] for name in arrays if name.startswith(prefix)}
            for prefix in (f"model.{_key(policy.transforms)}.", f"effects.{_key(policy.effects)}.")
        )
    return {"means": np.empty(0)} | effects | summary if summary and (effects or not policy.effects) else None


def _key(changes: Sequence[object]) -> str:
    return hashlib.sha256(msgspec.json.encode(changes)).hexdigest()[:12]
