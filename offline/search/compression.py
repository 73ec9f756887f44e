"""Effect compression: tracing the frontier by gradient descent on the parts' multipliers."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
from scipy.optimize import Bounds, minimize

from evenscore.core.arrays import Matrix, Vector
from evenscore.core.models.links import to_score
from evenscore.offline.search.calibrate import score_slopes
from evenscore.offline.search.sample import Sample

PRICES = np.geomspace(0.02, 8, 16)
"""The weights on bias to solve for, in units of ``Sample.exchange_rate``."""

_ITERATIONS = 30
_DENSITY = 100
"""Neighbouring candidates differ by at most one part in this many of the original bias."""


class CompressionObjective:
    """``departure + ω · bias`` of the calibrated scores, and its gradient in the multipliers.

    The departure is the loss against the original model's scores. It is less noisy than the loss against
    labels, and needs none. Calibration is C4 onto the original model, unless ``calibrated`` is off.
    """

    def __init__(self, part_values: Matrix, sample: Sample, *, calibrated: bool = True) -> None:
        self._sample, self._calibrated = sample, calibrated
        self._parts = part_values
        self._mean = sample.line_weights @ sample.margins
        self._original = sample.margins - self._mean
        self.sizes: Vector = self._parts.std(axis=1) / sample.margins.std()

    def scores(self, multipliers: Vector) -> Vector:
        return self._forward(multipliers)[0]

    def __call__(self, multipliers: Vector, omega: float) -> tuple[float, Vector]:
        sample = self._sample
        scores, deviations, slope, variance = self._forward(multipliers)
        bias, bias_gradient = sample.smooth_bias(scores)
        slopes = score_slopes(scores, sample.link)
        errors = sample.weights * (scores - sample.scores)
        gradient = omega * bias_gradient * slopes + (
            errors if sample.link == "logit" else 2 * errors * slopes
        )
        if self._calibrated:  # The line is refitted as the margins move, so its mean and slope move too.
            through_slope = (self._original - 2 * slope * deviations) * (gradient @ deviations / variance)
            gradient = slope * gradient + sample.line_weights * (through_slope - slope * gradient.sum())
        return sample.departure(scores) + omega * bias, self._parts @ gradient

    def _forward(self, multipliers: Vector) -> tuple[Vector, Vector, float, float]:
        sample = self._sample
        deviations = self._original + (multipliers - 1) @ self._parts
        slope, variance = 1.0, 1.0
        if self._calibrated:
            deviations -= sample.line_weights @ deviations
            weighted = sample.line_weights * deviations
            variance = max(float(weighted @ deviations), 1e-300)
            slope = float(weighted @ self._original) / variance
        return to_score(self._mean + slope * deviations, sample.link), deviations, slope, variance


def solve_prices(
    objective: CompressionObjective, sample: Sample, *, largest: float
) -> Iterator[tuple[float, Vector]]:
    """Yield each ω with its best multipliers, between 0 and ``largest``, starting each from the last."""
    sizes = objective.sizes  # Measuring a step by how far it moves the margins evens out the curvature.

    def scaled(position: Vector, omega: float) -> tuple[float, Vector]:
        value, gradient = objective(position / sizes, omega)
        return value / sample.flat_departure, gradient / (sizes * sample.flat_departure)

    position = sizes
    for omega in (PRICES * sample.exchange_rate).tolist():
        position = minimize(
            scaled,
            position,
            args=(omega,),
            jac=True,
            method="L-BFGS-B",
            bounds=Bounds(0, largest * sizes),
            options={"maxiter": _ITERATIONS, "maxfun": 2 * _ITERATIONS, "ftol": 1e-5},
        ).x
        yield omega, position / sizes


def fill_in(
    solutions: Sequence[tuple[float, Vector]], objective: CompressionObjective, sample: Sample
) -> Iterator[tuple[float, Vector]]:
    """Yield points on the lines between solutions, so that a target is met without overshooting it."""
    path = [(0.0, np.ones_like(objective.sizes)), *solutions]
    biases = [sample.bias(objective.scores(multipliers)) for _, multipliers in path]
    for ((omega, start), (next_omega, end)), change in zip(pairwise(path), np.diff(biases), strict=True):
        steps = int(np.ceil(_DENSITY * min(abs(change) / biases[0], 1)))
        for share in np.linspace(0, 1, steps + 1)[1:].tolist():
            yield omega + share * (next_omega - omega), (start + share * (end - start)).round(4)
