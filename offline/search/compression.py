"""Effect compression: the default search, which scales the parts of each driver's average effect.

A part of a monotone feature has a factor of at least the slope on the rest of the model. It is then only ever
added to a scaled model, so no row can go the wrong way. Such a feature is weakened by lowering the slope
while the other features keep their factors. In an additive model, such as a scorecard, a part is the
feature's own term in every row, and may be subtracted.

The search follows the least of its objective for a rising series of ω, by the Gauss-Newton method.
"""

from collections.abc import Iterator

import numpy as np
from scipy.linalg import solve_triangular

from evenscore.core.arrays import Matrix, Vector
from evenscore.core.models.links import to_margin
from evenscore.core.policy.effects import CurveEffect, Effect
from evenscore.offline.search.frontier import Correction
from evenscore.offline.search.objective import ROOM, Objective, State
from evenscore.offline.search.quadratic import nearest_point
from evenscore.offline.search.task import SearchTask

PRICES = np.geomspace(0.08, 200, 12)
"""The values of ω, as multiples of the one that would close half the gap if nothing limited the factors."""

_LEAST_SLOPE = 0.01
_LEAST_SHARE = 0.001  # Of an additive term that is kept, so that rounding cannot reverse it.
_STEPS = 4


def compress(task: SearchTask) -> Iterator[Correction]:
    """Yield the best correction at each ω, until the gaps are closed or stop closing."""
    objective = Objective(task)
    descent = _Descent(task, objective)
    state = first = objective.state(objective.identity)
    if first.gap == 0 or (reach := np.square(objective.gap_slopes(first) @ descent.whiten).sum()) < 1e-12:
        return
    for price in PRICES.tolist():
        omega = float(price / reach)
        weights = objective.weights(omega, price)
        last, state = state, descent.solve(state, weights)
        for _ in range(_STEPS):
            if not descent.allow_for_calibrator(state):
                break
            state = descent.solve(objective.state(state.point), weights)
        yield descent.correction(state.point, omega)
        if state.gap < 0.02 * first.gap or (price > 10 and last.gap - state.gap < 0.005 * first.gap):
            return


def between(start: Correction, end: Correction, share: float) -> Correction:
    """Go a share of the way from one correction to another. What both keep, this keeps too."""
    scale = start.scale + share * (end.scale - start.scale)
    first, last = np.array(start.multipliers or 1.0), np.array(end.multipliers)
    multipliers = first + share * end.scale / scale * (last - first)
    omega = (1 - share) * (start.omega or 0) + share * (end.omega or 0)
    return Correction(multipliers=tuple(multipliers.round(6).tolist()), scale=scale, omega=omega)


class _Descent:
    """Steps towards the least of an objective, within the limits on the slope and the factors."""

    def __init__(self, task: SearchTask, objective: Objective) -> None:
        self._task, self._objective = task, objective
        lower = np.linalg.cholesky(objective.hessian)
        self.whiten: Matrix = solve_triangular(lower, np.eye(len(lower)), lower=True).T
        """Maps coordinates in which the Hessian is the identity to a step."""
        self._floors = np.array([self._floor(part) for part in objective.parts])
        self._most = max(ROOM / task.options.compression_bounds[0], 1)
        self._binding = np.zeros(0, np.intp)

    def solve(self, state: State, weights: Vector) -> State:
        for _ in range(_STEPS):
            step, before = self._step(state, weights), state.value(weights)
            # A point beyond a limit that was just tightened has to move, whatever that costs.
            is_forced = state.point[2:].max() > self._most + 1e-6
            for share in (1, 0.5, 0.2):
                trial = self._objective.state(state.point + share * step)
                if is_forced or trial.value(weights) < before:
                    state = trial
                    break
            if abs(before - state.value(weights)) < 0.003 * before:
                break
        return state

    def allow_for_calibrator(self, state: State) -> bool:
        """Tighten the limits by what the real calibrator adds to effects. Say whether one is now passed."""
        task, link = self._task, self._task.sample.link
        policy = task.calibrated(self.correction(state.point), task.parts)
        some = np.quantile(task.margins(policy), np.linspace(0.05, 0.95, 19))
        steepness = float(np.std(to_margin(policy.calibrator(some, link), link)) / (np.std(some) or 1))
        stretch = max(steepness / max(state.point[0], _LEAST_SLOPE), 1)
        self._most = max(ROOM / task.options.compression_bounds[0] / stretch, 1)
        is_passed = state.point[2:].max() > self._most / ROOM + 1e-6
        if task.guard:
            effects = task.guard.effects(policy)
            self._objective.observe_proxies(state.point, effects)
            is_passed |= (abs(effects) > task.guard.limits(1, 2)).any()
        return bool(is_passed)

    def correction(self, point: Vector, omega: float | None = None) -> Correction:
        slope = max(float(point[0]), _LEAST_SLOPE)
        restored = np.full(len(self._task.parts) - len(self._floors), max(1 / slope, 1))
        multipliers = np.append(np.maximum((point[2:] / slope).round(6), self._floors), restored.round(6))
        return Correction(multipliers=tuple(multipliers.tolist()), scale=slope, omega=omega)

    def _step(self, state: State, weights: Vector) -> Vector:
        """Minimise the objective's quadratic model. Each excess is a limit, with a coordinate to pay in."""
        limits, least = self._limits()
        used = np.flatnonzero(weights)
        free = -self.whiten @ (state.gradient @ self.whiten)
        lines = np.vstack([limits, -state.jacobian[used]])
        needs = np.append(least - limits @ state.point, state.excesses[used]) - lines @ free
        paying = np.vstack([np.zeros((len(limits), len(used))), np.diag(weights[used] ** -0.5)])
        nearest, self._binding = nearest_point(np.hstack([lines @ self.whiten, paying]), needs, self._binding)
        return np.asarray(free + self.whiten @ nearest[: len(free)])

    def _limits(self) -> tuple[Matrix, Vector]:
        """Return ``A`` and ``b`` of the limits ``A · point ≥ b``."""
        task, count = self._task, len(self._floors)
        slopes = _LEAST_SLOPE, 1.0 if len(task.parts) > count else self._most
        # A lower slope would gain a scorecard nothing, and would flatten the bins that no row falls in.
        is_needless = task.constraints.additive and self._floors.max() < 1 and not task.some_fixed
        if is_needless or task.options.calibration == "none":
            slopes = 1.0, 1.0
        elif task.options.freeze and self._floors.max() < 1:  # It would weaken the frozen features.
            slopes = 1.0, slopes[1]
        slope, shift, *factors = np.eye(count + 2)
        limits = [slope, -slope, factors - np.outer(self._floors, slope), -np.array(factors)]
        least = [slopes[0], -slopes[1], *[0.0] * count, *[-self._most] * count]
        if task.options.calibration == "none":
            return np.vstack([*limits, shift, -shift]), np.array([*least, 0, 0])
        return np.vstack(limits), np.array(least)

    def _floor(self, part: Effect) -> float:
        """Return the least factor of a part, as a share of the slope."""
        constraints = self._task.constraints
        if not (constraints.sign(part.column) and any(part.offsets)):
            return 0.0
        if not constraints.additive or constraints.is_linked(part.column):
            return 1.0
        if not isinstance(part, CurveEffect):
            return _LEAST_SHARE if part.column in constraints.steps else 1.0
        # Between its knots a curve is exactly the feature's term only if that is a straight line.
        levels = np.array(next(each.offsets for each in self._task.effects if each.column == part.column))
        line = np.interp(part.knots, (part.knots[0], part.knots[-1]), (levels[0], levels[-1]))
        return _LEAST_SHARE if np.abs(levels - line).max() <= 1e-9 * np.ptp(levels) else 1.0
