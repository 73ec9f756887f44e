"""Which features cause a model's bias, from its predictions alone (Miroshnikov et al., 2.3, 5.1 and A.1)."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np
from msgspec import Struct

from evenscore.core.arrays import Indices, Matrix, Vector
from evenscore.core.data.groups import Groups
from evenscore.core.data.schema import Favorable
from evenscore.core.data.segments import Segment
from evenscore.core.errors import InputError
from evenscore.core.explain.dependence import (
    draw_background,
    feature_cells,
    individual_dependence,
    systematic_sample,
)
from evenscore.core.explain.explainer import ScoredModel
from evenscore.core.explain.shapley import Coalitions, marginal_payoffs
from evenscore.core.models.links import to_score
from evenscore.core.models.model import Model
from evenscore.core.policy.policy import Policy
from evenscore.core.policy.scorer import Scorer
from evenscore.offline.measure.predictors import Contrast
from evenscore.offline.measure.results import Compared
from evenscore.offline.options import Explainer

Direction: TypeAlias = Literal["positive", "negative", "mixed"]

_DOMINANCE = 4.0
NEGLIGIBLE = 0.01  # As a share of the largest explanation.
_REMOTE_BUDGET = 200_000
_CURVES, _LEAST_CURVES = 200, 10
_CELLS, _FEWER_CELLS = 100, 20
_ROWS, _BACKGROUND, _COALITIONS = 2000, 20, 256
_LEAST_ROWS, _LEAST_BACKGROUND = 30, 4  # The rows are for each group in each segment.
_MOST_COALITIONS = 4096
_FOLDS, _RESAMPLES = _LEAST_BACKGROUND, 12


class Flows(Struct, frozen=True):
    """What a feature adds to and takes from each part of the model's bias (Miroshnikov et al., 5.1).

    Over all features, what is raised less what is lowered is the model's bias.
    """

    raises_positive: float
    lowers_positive: float
    raises_negative: float
    lowers_negative: float

    @classmethod
    def of(cls, positive: float, negative: float) -> "Flows":
        """Split a feature's Shapley values in the positive and the negative bias game by their signs."""
        return cls(*(max(0.0, sign * share) for share in (positive, negative) for sign in (1, -1)))


class FeatureBias(Struct, frozen=True):
    """How far one feature moves scores in favour of the reference group (``positive``) and against it.

    The two Shapley methods give in ``error`` the standard error from their sampling, and the bias game
    also gives ``flows``.
    """

    feature: str
    column: int
    positive: float
    negative: float
    net: float
    total: float
    error: float | None = None
    flows: Flows | None = None


class Explanation(Compared, frozen=True, kw_only=True):
    """Every feature's part in one comparison's bias, largest first."""

    method: Explainer
    features: tuple[FeatureBias, ...]


class Driver(Struct, frozen=True):
    """A feature that moves the bias, with its largest explanations in any comparison.

    ``direction`` is the list that it falls in: M+, M− or M0.
    """

    feature: str
    column: int
    positive: float
    negative: float
    direction: Direction


def select_drivers(
    explanations: Sequence[Explanation],
    *,
    thresholds: tuple[float, float] | None = None,
    top: int | None = None,
    most: int | None = None,
    among: Collection[int] | None = None,
) -> tuple[Driver, ...]:
    """List the features whose positive or negative explanation is above its threshold, largest first.

    The thresholds are by default a hundredth of the largest explanation. ``top`` keeps that many from each
    of the two lists, ``most`` caps their union, and ``among`` names the columns that may be chosen.
    """
    if any(count is not None and count < 1 for count in (top, most)):
        raise InputError("The number of drivers must be 1 or more.")
    if thresholds is not None and not all(threshold >= 0 for threshold in thresholds):
        raise InputError("--driver-thresholds are amounts of bias, so they must be 0 or more.")

    candidates = [driver for driver in _largest(explanations) if among is None or driver.column in among]
    if thresholds is None:
        largest = max((max(driver.positive, driver.negative) for driver in candidates), default=0.0)
        thresholds = (NEGLIGIBLE * largest, NEGLIGIBLE * largest)
    by_positive = sorted(candidates, key=lambda driver: -driver.positive)[:top]
    by_negative = sorted(candidates, key=lambda driver: -driver.negative)[:top]
    chosen = {driver for driver in by_positive if driver.positive > thresholds[0]}
    chosen |= {driver for driver in by_negative if driver.negative > thresholds[1]}
    return tuple(
        sorted(chosen, key=lambda driver: (-driver.positive - driver.negative, driver.column))[:most]
    )


def _largest(explanations: Sequence[Explanation]) -> list[Driver]:
    by_column = (sorted(each.features, key=lambda feature: feature.column) for each in explanations)
    drivers = []
    for biases in zip(*by_column, strict=True):
        positive, negative = max(bias.positive for bias in biases), max(bias.negative for bias in biases)
        direction: Direction = "negative" if negative >= _DOMINANCE * positive else "mixed"
        direction = "positive" if positive >= _DOMINANCE * negative else direction
        drivers.append(Driver(biases[0].feature, biases[0].column, positive, negative, direction))
    return drivers


def explain(
    model: Model,
    values: Matrix,
    groups: Groups,
    favorable: Favorable,
    *,
    method: Explainer = "pdp",
    segments: Sequence[Segment] = (),
    budget: int | None = None,
    unseen: Sequence[str] = (),
    seed: int = 0,
) -> tuple[Explanation, ...]:
    """Explain the bias of each comparison that has enough rows.

    ``values`` and ``unseen`` are the fields of a ``Rows``. ``budget`` is the most rows that the model may be
    asked to score; a larger one buys larger samples.
    """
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
            positive = flows.raises_positive + flows.lowers_negative
            negative = flows.raises_negative + flows.lowers_positive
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


def dependence_biases(
    model: Model, values: Matrix, contrast: Contrast, *, individual: bool, budget: int | None, seed: int
) -> Matrix:
    """Return each feature's positive and negative bias: shape (features, comparisons, 2).

    Each background row gives a curve of the score against the feature. Partial dependence measures the bias
    of the average curve. Individual explanations average the curves' biases, so that effects which differ
    in sign between rows do not cancel.
    """
    most, size = (_CELLS, _CURVES) if budget is None else _affordable_curves(model, values, budget)
    background = draw_background(values, contrast.groups.sample_weights, size, seed)
    biases = []
    for column in range(values.shape[1]):
        cells = feature_cells(model, values[:, column], column, most=most)
        curves = to_score(individual_dependence(model, background, column, cells.points), model.link).T
        outputs = curves if individual else curves.mean(axis=0, keepdims=True)
        biases.append(contrast.biases(outputs, cells.index).mean(axis=0))
    return np.array(biases)


def _affordable_curves(model: Model, values: Matrix, budget: int) -> tuple[int, int]:
    """Choose the number of cells for a numeric feature, and of background rows."""
    for most, least_background in ((_CELLS, _CURVES // 4), (_FEWER_CELLS, _LEAST_CURVES)):
        points = sum(len(feature_cells(model, own, at, most=most).points) for at, own in enumerate(values.T))
        if budget >= points * least_background:
            return most, budget // points
    raise InputError(
        f"--explain-budget is {budget:,}, and these features need {points * _LEAST_CURVES:,} or more."
    )


@dataclass(frozen=True)
class MarginalGame:
    """Each coalition's expected score, shape (coalitions, rows), on a sample of rows.

    ``whole_bias`` is the model's positive and negative bias on all rows, shape (comparisons, 2). For standard
    errors, ``fold_payoffs`` are the payoffs on parts of the background, and ``resamples`` weigh the sample's
    rows at random, as a bootstrap does. Either is empty if no rows were left out.
    """

    coalitions: Coalitions
    payoffs: Matrix
    sample: Contrast
    whole_bias: Matrix
    fold_payoffs: Sequence[Matrix]
    resamples: Sequence[Contrast]

    @classmethod
    def play(
        cls, model: Model, values: Matrix, contrast: Contrast, *, budget: int | None, seed: int
    ) -> "MarginalGame":
        def score(rows: Matrix) -> Vector:
            return to_score(model.margins(rows), model.link)

        coalitions, row_count, background_size = _affordable(values, contrast, budget, seed)
        scores = score(values)
        rows, weights = _stratified(contrast, scores, row_count, seed)
        background = draw_background(values, contrast.groups.sample_weights, background_size, seed)
        folds = np.array_split(background, _FOLDS)
        fold_payoffs = [marginal_payoffs(score, values[rows], fold, coalitions.members) for fold in folds]
        jitters = np.random.default_rng(seed).exponential(size=(_RESAMPLES, len(rows)))
        return cls(
            coalitions,
            np.average(fold_payoffs, axis=0, weights=[len(fold) for fold in folds]),
            contrast.sample(rows, weights),
            contrast.biases(scores[None])[0],
            fold_payoffs if len(background) < len(values) else (),
            [contrast.sample(rows, weights * jitter) for jitter in jitters if row_count < len(values)],
        )

    def shapley_biases(self) -> tuple[Matrix, Matrix]:
        """Measure the bias of each feature's Shapley values.

        Return the two parts, shape (features, comparisons, 2), and a standard error for each pair.
        """

        def biases(payoffs: Matrix, sample: Contrast) -> Matrix:
            return sample.biases(self.coalitions.shares(payoffs))

        by_orders = [self.sample.biases(estimator @ self.payoffs) for estimator in self.coalitions.estimators]
        return biases(self.payoffs, self.sample), self._errors(biases, by_orders)

    def bias_shares(self) -> tuple[Matrix, Matrix]:
        """Share the model's positive and negative bias among the features, as players of the bias game.

        The result has the form of ``shapley_biases``.
        """
        shape = (-1, *self.whole_bias.shape)

        def worths(payoffs: Matrix, sample: Contrast) -> Matrix:
            biases = sample.biases(payoffs)
            biases[-1] = self.whole_bias
            return biases.reshape(len(biases), -1)

        def shares(payoffs: Matrix, sample: Contrast) -> Matrix:
            return self.coalitions.shares(worths(payoffs, sample)).reshape(shape)

        played = worths(self.payoffs, self.sample)
        by_orders = [(estimator @ played).reshape(shape) for estimator in self.coalitions.estimators]
        return np.mean(by_orders, axis=0), self._errors(shares, by_orders)

    def _errors(self, estimate: Callable[[Matrix, Contrast], Matrix], by_orders: Sequence[Matrix]) -> Matrix:
        """Add up the variances from sampling coalitions, the background and the rows.

        The error is that of the two parts' sum or of their difference, whichever is larger.
        """
        by_folds = [estimate(payoffs, self.sample) for payoffs in self.fold_payoffs]
        by_rows = [estimate(self.payoffs, resample) for resample in self.resamples]
        variances = np.zeros_like(by_orders[0])
        for estimates, averaged in ((by_orders, len(by_orders)), (by_folds, len(by_folds)), (by_rows, 1)):
            if len(estimates) > 1:
                variances += np.var(np.array(estimates) @ [[1, 1], [1, -1]], axis=0, ddof=1) / averaged
        errors: Matrix = np.sqrt(variances.max(axis=-1))
        return errors


def _affordable(
    values: Matrix, contrast: Contrast, budget: int | None, seed: int
) -> tuple[Coalitions, int, int]:
    """Choose the coalitions, and the numbers of explained rows and of background rows."""
    least_rows = min(len(values), _LEAST_ROWS * len(contrast.columns) * len(contrast.segments))
    rows = max(least_rows, min(len(values), _ROWS))
    if budget is None:
        return Coalitions.within(_COALITIONS, values.shape[1], seed=seed), rows, _BACKGROUND

    spare = budget - len(values)
    most = min(spare // (rows * _BACKGROUND), _MOST_COALITIONS)
    coalitions = Coalitions.within(most, values.shape[1], seed=seed)
    each = spare // len(coalitions.members)
    if each < least_rows * _LEAST_BACKGROUND:
        needed = len(values) + len(coalitions.members) * least_rows * _LEAST_BACKGROUND
        raise InputError(
            f"--explain-budget is {budget:,}, and Shapley values need at least {needed:,} rows here. "
            "Raise it, or use --explainer pdp."
        )
    # Rows and background grow or shrink together.
    rows = int(
        np.clip(np.sqrt(each * _ROWS / _BACKGROUND), least_rows, min(len(values), each // _LEAST_BACKGROUND))
    )
    return coalitions, rows, each // rows


def _stratified(contrast: Contrast, scores: Vector, size: int, seed: int) -> tuple[Indices, Vector]:
    """Draw about as many rows from each group in each segment, evenly across its scores.

    Return the rows, and how many rows each stands for.
    """
    if size >= len(scores):
        return np.arange(len(scores)), np.ones(len(scores))
    chances, strata = np.zeros(len(scores)), np.zeros(len(scores))
    random = np.random.default_rng(seed)
    for segment in contrast.segments:
        for column in contrast.columns:
            weights = contrast.groups.membership[:, column] * segment.mask
            chances += weights / weights.sum()
            strata += (weights > 0) * random.random()  # Rows of the same groups get the same number.
    order = np.lexsort((scores, strata))
    rows, draws = np.unique(order[systematic_sample(chances[order], size, random)], return_counts=True)
    return rows, draws / chances[rows]
