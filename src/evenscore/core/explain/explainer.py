"""How much each feature moves a person's served score, against the population that a bundle keeps."""

import hashlib
import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from evenscore.core.arrays import Matrix, Vector
from evenscore.core.data.schema import Rows
from evenscore.core.errors import InputError
from evenscore.core.explain import sampled_shapley
from evenscore.core.explain.dependence import draw_rows
from evenscore.core.explain.sampled_shapley import SampledShapley
from evenscore.core.explain.tree_shapley import TreePaths, TreeShapley
from evenscore.core.models.links import to_margin, to_score
from evenscore.core.models.model import Model, StoredModel
from evenscore.core.policy.policy import Policy
from evenscore.core.policy.scorer import Scorer

_BACKGROUND_ROWS, _COALITIONS = 32, 64  # For a bundle with no baseline.
_LEAST_STEP = 1e-6
BASELINE_FILE = "reasons.npz"
BASELINE_FORMAT = 1
_MOST_ROWS = 100_000


@dataclass(frozen=True)
class Contributions:
    """Shapley ``values``, shape (rows, features), and each row's ``scale`` from them to its score's units."""

    values: Matrix
    scale: Vector
    scores: Vector


@dataclass(frozen=True, eq=False)
class Explainer:
    """Gives Shapley values of a scorer's corrected margin, against the population of a stored ``baseline``.

    Without one, they are of the served score against a few ``background`` rows.
    """

    scorer: Scorer
    background: Matrix
    baseline: bytes | None = None

    def __getstate__(self) -> dict[str, object]:
        return {"scorer": self.scorer, "background": self.background, "baseline": self.baseline}

    @property
    def warnings(self) -> list[str]:
        rough = (
            f"This bundle has no usable {BASELINE_FILE}, so its reasons are estimated from "
            f"{_BACKGROUND_ROWS} rows, and are often ranked wrongly. Fit it again before any notice is sent."
        )
        return [] if self._prepared else [rough]

    def contributions(self, rows: Rows) -> Contributions:
        """Explain rows. A row's result does not depend on the rows beside it."""
        if self._prepared is None:
            return self._against_background(rows)
        (share_out, means), model, policy = self._prepared, self.scorer.model, self.scorer.policy
        seen = Rows(policy.transform(rows.values), rows.unseen)
        margins = model.margins(seen.values, seen.unseen)
        values, scores = share_out(seen, margins), policy.finish(margins, rows.values, model.link)
        for effect, mean in zip(policy.effects, means, strict=True):
            added = effect(rows.values[:, effect.column])
            margins = margins + added
            values[:, effect.column] += added - mean
        scale = _slope(lambda each: policy.calibrator(each, model.link), margins, values)
        return Contributions(values, scale, scores)

    @cached_property
    def _prepared(self) -> tuple[Callable[[Rows, Vector], Matrix], Vector] | None:
        model = self.scorer.model
        summary = read_baseline(self.baseline, self.scorer.policy) if self.baseline else None
        if summary is None:
            return None
        if "rows" in summary:
            sampled = SampledShapley(model, summary)
            return lambda rows, _: sampled(rows), summary["means"]
        paths = TreePaths.of(getattr(model, "kernel", None))
        if paths is None and model.remote:
            raise InputError(
                "Reasons come from the bundle's own model, which cannot be loaded here. "
                "Leave out --upstream to see what it needs."
            )
        if paths is None:
            return None
        try:
            trees, own_link = TreeShapley(paths, summary), paths.kernel.ensemble.link
        except ValueError as error:
            raise InputError(
                f"The bundle's {BASELINE_FILE} cannot be used: {error}. Fit it again."
            ) from error

        def share_out(rows: Rows, margins: Vector) -> Matrix:
            values = trees(rows.values)
            if own_link != model.link:  # A forest averages probabilities, and effects are added to log-odds.
                sums = to_margin(to_score(margins, model.link), own_link)
                slopes = _slope(lambda each: to_margin(to_score(each, own_link), model.link), sums, values)
                values *= slopes[:, None]
            return values

        return share_out, summary["means"]

    def _against_background(self, rows: Rows) -> Contributions:
        from evenscore.core.explain.shapley import Coalitions, marginal_payoffs

        if not len(self.background):
            raise InputError("This bundle has no background rows to measure reasons against. Fit it again.")
        plan = Coalitions.within(_COALITIONS, rows.values.shape[1])
        payoffs = marginal_payoffs(
            lambda values: self.scorer.mitigated(Rows(values, rows.unseen)),
            rows.values,
            self.background[:_BACKGROUND_ROWS],
            plan.members,
        )
        return Contributions(plan.shares(payoffs).T, np.ones(len(rows)), payoffs[-1])


def _slope(curve: Callable[[Vector], Vector], ends: Vector, values: Matrix) -> Vector:
    """Return a curve's average slope between the population's mean and each row."""
    steps = values.sum(axis=1)
    steps[abs(steps) < _LEAST_STEP] = _LEAST_STEP
    slopes: Vector = (curve(ends) - curve(ends - steps)) / steps
    return slopes


def measure_baseline(scorer: Scorer, rows: Rows, weights: Vector, *, seed: int = 0) -> bytes:
    """Summarise a population for the corrected model, and for the original one that shadow mode serves."""
    if len(rows) > _MOST_ROWS:
        rows = rows.take(draw_rows(weights, _MOST_ROWS, np.random.default_rng(seed)))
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


def is_of_trees(baseline: bytes | None, policy: Policy) -> bool:
    """Say whether reasons against this baseline are worked out from the model's trees."""
    summary = read_baseline(baseline, policy) if baseline else None
    return summary is not None and "rows" not in summary


def _key(changes: Sequence[object]) -> str:
    return hashlib.sha256(msgspec.json.encode(changes)).hexdigest()[:12]


class ScoredModel(Model):
    """Gives post-processed scores, and knows the text behind one table's ``unseen`` categories."""

    def __init__(self, scorer: Scorer, unseen: Sequence[str]) -> None:
        self.scorer, self.unseen = scorer, tuple(unseen)
        self.features, self.link = scorer.model.features, "identity"
        self.remote = scorer.model.remote

    def margins(self, values: Matrix, unseen: Sequence[str] = ()) -> Vector:
        return self.scorer.mitigated(Rows(values, self.unseen))

    def save(self, folder: Path) -> StoredModel:
        raise TypeError("A scorer is saved as a bundle.")
