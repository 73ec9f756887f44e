"""Searching the transforms: Algorithm 1 as published, or a short exploration that is then refined."""

from collections.abc import Callable, Iterator
from typing import TypeAlias

import numpy as np
from scipy.optimize import Bounds, minimize

from evenscore.core.arrays import Vector
from evenscore.offline.search.algorithm1 import Trial, minimize_over_omegas
from evenscore.offline.search.calibrate import fit_calibrator
from evenscore.offline.search.margins import Margins
from evenscore.offline.search.sample import Sample
from evenscore.offline.search.settings import SearchSettings
from evenscore.offline.search.thresholdout import Thresholdout
from evenscore.offline.search.transform_space import TransformSpace

Evaluate: TypeAlias = Callable[[Vector], tuple[float, float]]

_PRIOR = 12
_STEPS = 6
_PRICES = (0.1, 0.3, 1.0)
_REFINING_STEPS = 12
"""Evaluations for each price, beyond those that the local optimiser needs for its first model."""


def transform_objective(
    sample: Sample, space: TransformSpace, settings: SearchSettings, *, seed: int
) -> Evaluate:
    """Make the function from a point to its calibrated loss and bias.

    With Thresholdout, every other row is the reusable holdout.
    """
    loss = Sample.loss if settings.method == "paper" else Sample.departure
    halves = (
        [sample.take(np.arange(start, len(sample), 2)) for start in (0, 1)]
        if settings.thresholdout
        else [sample]
    )
    predictors = [Margins(half) for half in halves]
    # Dwork et al. set a threshold of four standard errors. Their noise would drown a frontier's differences.
    errors = np.array([halves[0].row_losses(halves[0].scores).std(), 2 * sample.scores.std()])
    guards = [
        Thresholdout(threshold=4 * error, noise=error / 4, budget=settings.prior + settings.steps, seed=seed)
        for error in (errors / np.sqrt(len(halves[0]))).tolist()
    ]

    def evaluate(point: Vector) -> tuple[float, float]:
        transforms = space.transforms(point)
        margins = [predict(transforms) for predict in predictors]
        calibrator = fit_calibrator(margins[0], halves[0], settings)
        scores = [calibrator(own, sample.link) for own in margins]
        losses = [loss(half, own) for half, own in zip(halves, scores, strict=True)]
        biases = [half.bias(own) for half, own in zip(halves, scores, strict=True)]
        if settings.thresholdout:
            return guards[0].answer(*losses), guards[1].answer(*biases)
        return losses[0], biases[0]

    return evaluate


def count_trials(settings: SearchSettings) -> int:
    if settings.method == "paper":
        return settings.prior + settings.steps * len(settings.omegas)
    return _PRIOR + (_STEPS + 1) * len(_PRICES)


def search_transforms(
    evaluate: Evaluate, dimensions: int, settings: SearchSettings, *, exchange_rate: float, seed: int
) -> Iterator[Trial]:
    """Yield every trial. By default, each ω's best trial is then refined by a trust-region method."""
    cube = [(0.0, 1.0)] * dimensions
    if settings.method == "paper":
        yield from minimize_over_omegas(
            evaluate, cube, prior=settings.prior, steps=settings.steps, omegas=settings.omegas, seed=seed
        )
        return
    omegas = [price * exchange_rate for price in _PRICES]
    trials = []
    for trial in minimize_over_omegas(evaluate, cube, prior=_PRIOR, steps=_STEPS, omegas=omegas, seed=seed):
        trials.append(trial)
        yield trial
    for omega in omegas:
        trials.append(_refine(evaluate, min(trials, key=lambda trial: trial.cost(omega)), omega))
        yield trials[-1]


def _refine(evaluate: Evaluate, start: Trial, omega: float) -> Trial:
    visited = [Trial(start.point, start.loss, start.bias, omega)]

    def cost(point: Vector) -> float:
        visited.append(Trial(point.copy(), *evaluate(point), omega))
        return visited[-1].cost(omega)

    options = {"maxfev": 2 * len(start.point) + 1 + _REFINING_STEPS, "initial_tr_radius": 0.15}
    minimize(cost, start.point, method="COBYQA", bounds=Bounds(0, 1), options=options)
    return min(visited, key=lambda trial: trial.cost(omega))
