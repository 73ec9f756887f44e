"""Bias explanations from Shapley values in the marginal game (Miroshnikov et al., 2.3.2 and 2.3.3)."""

from dataclasses import dataclass

import numpy as np

from evenscore.core.arrays import Indices, Matrix, Vector
from evenscore.core.dependence import draw_background, systematic_sample
from evenscore.core.errors import InputError
from evenscore.core.links import to_score
from evenscore.core.model import Model
from evenscore.core.shapley import Coalitions, marginal_payoffs
from evenscore.offline.explanations.contrast import Contrast

_ROWS, _BACKGROUND, _COALITIONS = 2000, 20, 256
_LEAST_ROWS, _LEAST_BACKGROUND = 30, 4  # The rows are for each group in each segment.
_MOST_COALITIONS = 4096


@dataclass(frozen=True)
class MarginalGame:
    """Each coalition's expected score, shape (coalitions, rows), on a sample of rows.

    ``whole_bias`` is the model's positive and negative bias on all rows, shape (comparisons, 2).
    """

    coalitions: Coalitions
    payoffs: Matrix
    sample: Contrast
    whole_bias: Matrix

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
        payoffs = marginal_payoffs(score, values[rows], background, coalitions.members)
        return cls(coalitions, payoffs, contrast.sample(rows, weights), contrast.biases(scores[None])[0])

    def shapley_biases(self) -> Matrix:
        """Measure the bias of each feature's Shapley values: shape (features, comparisons, 2)."""
        return self.sample.biases(self.coalitions.shares(self.payoffs))

    def bias_shares(self) -> tuple[Matrix, Matrix]:
        """Share the model's positive and negative bias among the features, as players of the bias game.

        Return the shares, shape (features, comparisons, 2), and for each pair the larger standard error of
        its sum and its difference.
        """
        biases = self.sample.biases(self.payoffs)
        biases[-1] = self.whole_bias
        positive, negative = biases[..., 0], biases[..., 1]
        shares = np.stack([self.coalitions.shares(positive), self.coalitions.shares(negative)], axis=-1)
        errors = self.coalitions.errors
        return shares, np.maximum(errors(positive + negative), errors(positive - negative))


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
