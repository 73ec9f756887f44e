"""Which features cause a model's bias, found from its predictions alone."""

from collections.abc import Sequence
from typing import get_args

import numpy as np

from evenscore.core.arrays import Matrix, Vector
from evenscore.core.errors import InputError, listing
from evenscore.core.groups import Groups
from evenscore.core.model import Model
from evenscore.core.policy import Policy
from evenscore.core.schema import Favorable
from evenscore.core.scorer import Scorer
from evenscore.core.segments import Segment
from evenscore.offline.explanations.contrast import Contrast
from evenscore.offline.explanations.dependence import dependence_biases
from evenscore.offline.explanations.games import MarginalGame
from evenscore.offline.explanations.results import Explanation, FeatureBias, Flows, Method
from evenscore.offline.explanations.scored_model import ScoredModel

__all__ = ["Explanation", "FeatureBias", "Flows", "Method", "ScoredModel", "explain"]

_REMOTE_BUDGET = 200_000


def explain(
    model: Model,
    values: Matrix,
    groups: Groups,
    favorable: Favorable,
    *,
    method: Method = "pdp",
    segments: Sequence[Segment] = (),
    budget: int | None = None,
    unseen: Sequence[str] = (),
    seed: int = 0,
) -> tuple[Explanation, ...]:
    """Explain the bias of each comparison that has enough rows.

    ``values`` and ``unseen`` are the fields of a ``Rows``. ``budget`` is the most rows that the model may be
    asked to score; a larger one buys larger samples.
    """
    if method not in get_args(Method):
        raise InputError(f"--explainer is {method!r}. Choose from {listing(get_args(Method))}.")
    contrast = Contrast.of(groups, segments, favorable)
    if not contrast.comparisons:
        return ()
    if unseen:
        model = ScoredModel(Scorer(model, Policy(), favorable), unseen)
    if budget is None and getattr(model, "remote", False):
        budget = _REMOTE_BUDGET + len(values)

    errors = None
    if method in ("pdp", "individual"):
        individual = method == "individual"
        parts = dependence_biases(model, values, contrast, individual=individual, budget=budget, seed=seed)
    elif method == "shapley":
        parts = MarginalGame.play(model, values, contrast, budget=budget, seed=seed).shapley_biases()
    else:
        parts, errors = MarginalGame.play(model, values, contrast, budget=budget, seed=seed).bias_shares()

    explanations = []
    for place, comparison in enumerate(contrast.comparisons):
        features = [
            FeatureBias.of(feature.name, column, *parts[column, place].tolist())
            if errors is None
            else _with_flows(feature.name, column, parts[column, place], float(errors[column, place]))
            for column, feature in enumerate(model.features)
        ]
        explanations.append(
            Explanation(
                attribute=comparison.attribute,
                group=comparison.group,
                reference=comparison.reference,
                method=method,
                features=tuple(sorted(features, key=lambda feature: -feature.total)),
            )
        )
    return tuple(explanations)


def _with_flows(name: str, column: int, shares: Vector, error: float) -> FeatureBias:
    """Split a feature's shares of the two parts of the bias by sign (Miroshnikov et al., 5.1 and 5.3)."""
    flows = Flows(*np.maximum(np.outer(shares, [1, -1]), 0).ravel().tolist())
    positive = flows.raises_positive + flows.lowers_negative
    negative = flows.raises_negative + flows.lowers_positive
    return FeatureBias.of(name, column, positive, negative, error, flows)
