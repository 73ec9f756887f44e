"""Which features cause a model's bias, found from its predictions alone."""

from collections.abc import Sequence
from typing import get_args

from evenscore.core.arrays import Matrix
from evenscore.core.data.groups import Groups
from evenscore.core.data.schema import Favorable
from evenscore.core.data.segments import Segment
from evenscore.core.errors import InputError, listing
from evenscore.core.explain.explainer import ScoredModel
from evenscore.core.models.model import Model
from evenscore.core.policy.policy import Policy
from evenscore.core.policy.scorer import Scorer
from evenscore.offline.measure.explanations.contrast import Contrast
from evenscore.offline.measure.explanations.drivers import Explanation, FeatureBias, Flows, Method
from evenscore.offline.measure.explanations.explainers import MarginalGame, dependence_biases

__all__ = ["Explanation", "FeatureBias", "Flows", "Method", "explain"]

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
    if budget is None and model.remote:
        budget = _REMOTE_BUDGET + len(values)

    errors = None
    if method in ("pdp", "individual"):
        individual = method == "individual"
        parts = dependence_biases(model, values, contrast, individual=individual, budget=budget, seed=seed)
    else:
        game = MarginalGame.play(model, values, contrast, budget=budget, seed=seed)
        parts, errors = game.shapley_biases() if method == "shapley" else game.bias_shares()

    def feature_bias(column: int, place: int) -> FeatureBias:
        name, (positive, negative) = model.features[column].name, parts[column, place].tolist()
        error = None if errors is None else float(errors[column, place])
        flows = Flows.of(positive, negative) if method == "bias-game" else None
        if flows:
            positive, negative = flows.for_reference, flows.against_reference
        return FeatureBias(
            name, column, positive, negative, positive - negative, positive + negative, error, flows
        )

    def ranked(place: int) -> tuple[FeatureBias, ...]:
        features = (feature_bias(column, place) for column in range(len(model.features)))
        return tuple(sorted(features, key=lambda feature: -feature.total))

    return tuple(
        Explanation(each.attribute, each.group, each.reference, method=method, features=ranked(place))
        for place, each in enumerate(contrast.comparisons)
    )
