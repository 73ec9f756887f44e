"""Effect compression: tracing the frontier by gradient descent on the parts' multipliers."""

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import TypeAlias

import numpy as np
from scipy.optimize import Bounds, minimize

from evenscore.core.arrays import Vector
from evenscore.core.models.links import to_score
from evenscore.core.policy.calibrators import Calibrator, LinearCalibrator
from evenscore.offline.progress import tracked
from evenscore.offline.search.calibrate import fit_calibrator, score_slopes
from evenscore.offline.search.family import CorrectionFamily
from evenscore.offline.search.objectives import Miscalibration, departure, score_gap
from evenscore.offline.search.sample import Sample
from evenscore.offline.search.saturation import tamed
from evenscore.offline.search.task import Proposal, SearchTask

Gap: TypeAlias = Callable[[Sample, Vector, Vector], tuple[float, Vector]]

PRICES = np.geomspace(0.03, 6, 14)
"""The weights on bias to solve for, in units of the loss that flattening pays for each unit of bias."""

_ITERATIONS = 25
_DENSITY = 80
"""Neighbouring candidates differ by at most one part in this many of the original bias."""

_CALIBRATION_KNOTS = 9
_AIM = 0.995  # Of a proxy's original effect. The descent ends near its aim, on either side.
_STIFFNESS = 10.0
_ROUNDS = 2
_PROJECTIONS = 500


class Compression:
    """``departure + ω · gap`` over a family of corrections, with penalties for what is to be kept.

    It works on coefficients, ``[slope, shift, *(totals − slope)]``, in which margins and proxies' effects
    are linear. Each proxy's limit has a Lagrange multiplier, which is carried from one ω to the next.
    """

    def __init__(self, task: SearchTask, gap: Gap = score_gap) -> None:
        sample, guard = task.sample, task.guard
        self.task, self.family, self._gap = task, CorrectionFamily(task), gap
        margins = tamed(sample.margins, sample.link)
        self._centre = float(sample.weights @ margins)
        self._centred = sample.margins - self._centre
        self._miscalibration: Miscalibration | None = None

        # Measuring a step by how much loss it causes evens out the curvature.
        slopes = score_slopes(sample.scores, sample.link)
        curvature = sample.weights * (slopes if sample.link == "logit" else 2 * slopes**2)
        curvature = (curvature + 0.1 * sample.weights * curvature.sum()) / sample.flat_departure
        direction = self.family.coefficients(self.family.identity + np.eye(1, len(task.parts) + 2)[0])
        rest = margins - self._centre + task.margins.added(direction[2:])
        whole = curvature @ (rest**2 + 0.01 * (margins - self._centre) ** 2)
        parts = task.margins.part_squares(curvature) * self.family.spans**2
        self._sizes = np.sqrt(np.array([whole, curvature.sum(), *parts]) + 1e-12)

        self._effects, self._limits = np.zeros((0, len(self._sizes))), np.zeros(0)
        self._aims = self._stiffness = self._limits
        if guard is not None:
            self._effects = np.column_stack(
                [guard.original, 0 * guard.original, *map(guard.added, task.parts)]
            )
            self._limits = guard.limits()
            self._aims = _AIM * np.abs(guard.original)
            self._stiffness = _STIFFNESS * curvature.sum() * np.maximum(guard.shares, 0.01)
        self._lagrange = np.zeros((2, len(self._limits)))

    def margins(self, coefficients: Vector) -> Vector:
        slope, shift = coefficients[:2]
        margins: Vector = slope * self._centred + self.task.margins.added(coefficients[2:])
        margins += self._centre + shift
        return margins

    def gap(self, coefficients: Vector) -> float:
        margins = self.margins(coefficients)
        return self._gap(self.task.sample, margins, to_score(margins, self.task.sample.link))[0]

    def __call__(self, point: Vector, omega: float) -> tuple[float, Vector]:
        """Return the objective at a point, as a share of flattening's loss, and its gradient."""
        sample, coefficients = self.task.sample, self.family.coefficients(point)
        margins = self.margins(coefficients)
        scores = to_score(margins, sample.link)
        (value, in_rows), (gap, gap_in_rows) = departure(sample, scores), self._gap(sample, margins, scores)
        value, in_rows = value + omega * gap, in_rows + omega * gap_in_rows
        if self._miscalibration is not None:
            penalty, penalty_in_rows = self._miscalibration(margins, scores)
            value, in_rows = value + penalty, in_rows + penalty_in_rows
        gradient = np.append([in_rows @ self._centred, in_rows.sum()], self.task.margins.part_sums(in_rows))

        pulls = self._pulls(coefficients)
        value = value / sample.flat_departure + float((pulls**2 / self._stiffness).sum()) / 2
        gradient = gradient / sample.flat_departure + (pulls[0] - pulls[1]) @ self._effects
        return value, self.family.pull_back(point, gradient)

    def path(self, prices: Vector = PRICES) -> Iterator[tuple[float, Vector]]:
        """Yield each ω with its best coefficients, starting each from the last."""
        point = self.family.identity
        kept = self.family.coefficients(point)
        original = self.gap(kept)
        yield 0.0, kept
        for omega in (prices * self.task.sample.flat_departure / original).tolist() if original else ():
            self._watch_calibration(kept)
            for _ in range(_ROUNDS):
                point = self._descend(point, omega)
                found = self.family.coefficients(point)
                self._lagrange = self._pulls(found)
                if self._allowed(kept, found) == 1:
                    break
            found = self.family.coefficients(self._projected(point))
            kept = kept + self._allowed(kept, found) * (found - kept)
            yield omega, kept
            if self.gap(kept) < original / _DENSITY:
                return

    def calibrator(self, coefficients: Vector, multipliers: tuple[float, ...]) -> Calibrator:
        task, (slope, shift) = self.task, coefficients[:2].tolist()
        if task.settings.fits_calibrator:
            return fit_calibrator(task.margins(multipliers=multipliers), task.sample, task.settings)
        return LinearCalibrator(slope, shift + (1 - slope) * self._centre)

    def _descend(self, point: Vector, omega: float) -> Vector:
        sizes, family = self._sizes, self.family

        def scaled(position: Vector) -> tuple[float, Vector]:
            value, gradient = self(position / sizes, omega)
            return value, gradient / sizes

        position = minimize(
            scaled,
            point * sizes,
            jac=True,
            method="L-BFGS-B",
            bounds=Bounds(family.lows * sizes, family.highs * sizes),
            options={"maxiter": _ITERATIONS, "maxfun": 2 * _ITERATIONS, "ftol": 1e-6},
        ).x
        found: Vector = np.clip(position / sizes, family.lows, family.highs)
        return found

    def _watch_calibration(self, coefficients: Vector) -> None:
        settings, sample = self.task.settings, self.task.sample
        if settings.keep_calibration or settings.fits_calibrator:
            margins, knots = (
                self.margins(coefficients),
                _CALIBRATION_KNOTS if settings.keep_calibration else 2,
            )
            scores = to_score(margins, sample.link)
            self._miscalibration = Miscalibration(sample, tamed(margins, sample.link), scores, knots)

    def _pulls(self, coefficients: Vector) -> Vector:
        """Return how hard each proxy's effect is pushed down, and up: the augmented Lagrangian's slopes."""
        effects = self._effects @ coefficients
        return np.maximum(self._lagrange + self._stiffness * (np.array([effects, -effects]) - self._aims), 0)

    def _projected(self, point: Vector) -> Vector:
        """Bring each proxy that the descent left over its limit back to its aim, by the cheapest step."""
        family = self.family
        for _ in range(_PROJECTIONS):
            effects = self._effects @ family.coefficients(point)
            excess = np.abs(effects) - self._limits
            if excess.max(initial=0) <= 0:
                break
            worst = excess.argmax()
            gradient = family.pull_back(point, np.sign(effects[worst]) * self._effects[worst])
            step = (
                gradient * np.where(gradient > 0, point > family.lows, point < family.highs) / self._sizes**2
            )
            if not step.any():
                break
            step *= (abs(effects[worst]) - self._aims[worst]) / (step @ gradient)
            point = np.clip(point - step, family.lows, family.highs)
        return point

    def _allowed(self, start: Vector, end: Vector) -> float:
        """Return how much of the way from an allowed point to another keeps every proxy within its limit."""
        first, last = self._effects @ start, self._effects @ end
        over = np.abs(last) > self._limits
        shares = (np.copysign(self._limits, last) - first)[over] / (last - first)[over]
        return max(0.999 * float(shares.min()), 0) if over.any() else 1.0


def compress(task: SearchTask, gap: Gap = score_gap, prices: Vector = PRICES) -> Iterator[Proposal]:
    """Yield the best correction at each ω, and points between them, so that a target is not overshot."""
    compression = Compression(task, gap)
    path = list(tracked(compression.path(prices), len(prices) + 1, "Compressing effects", task.progress))
    gaps = [compression.gap(coefficients) for _, coefficients in path]
    for ((omega, start), (next_omega, end)), change in zip(pairwise(path), np.diff(gaps), strict=True):
        steps = int(np.ceil(_DENSITY * min(abs(change) / gaps[0], 1)))
        for share in np.linspace(0, 1, steps + 1)[1:].tolist():
            coefficients = start + share * (end - start)
            multipliers = compression.family.multipliers(coefficients)
            yield Proposal(
                "effects",
                compression.calibrator(coefficients, multipliers),
                omega + share * (next_omega - omega),
                multipliers=multipliers,
                at_cut_off=gap is not score_gap,
            )
