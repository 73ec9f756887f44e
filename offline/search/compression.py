"""Effect compression: the default search, which scales the parts of each driver's average effect.

A correction's margin is ``slope · rest + Σ factor · part + shift``, where ``rest`` is the model's margin less
all the parts. A part of a monotone feature has a factor of at least the slope. It is then only ever added to
a scaled model, so no row can go the wrong way. Such a feature is weakened by lowering the slope while the
other features keep their factors. In an additive model, such as a scorecard, a part is the feature's own
term in every row, and may be subtracted.

For a rising series of ω, the search minimises

    loss against the original scores + ω / 2 · Σ (gap in approvals)²

The gaps ignore the scores' scale, so flattening earns nothing. Each step solves a quadratic model of this
within the limits on the factors, which is the Gauss-Newton method.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np
from msgspec.structs import replace
from scipy import sparse
from scipy.linalg import solve_triangular
from scipy.optimize import nnls
from scipy.special import expit

from evenscore.core.arrays import Matrix, Vector
from evenscore.core.data.schema import favorable_sign
from evenscore.core.models.links import to_margin, to_score
from evenscore.core.policy.effects import CurveEffect, Effect
from evenscore.offline.search.frontier import Correction
from evenscore.offline.search.margins import score_slopes, tamed
from evenscore.offline.search.outcomes import MOST_HARM, gap_weights
from evenscore.offline.search.task import SearchTask

PRICES = np.geomspace(0.06, 200, 10)
"""The values of ω, as multiples of the one that would close half the gap if nothing limited the factors."""

_BANDWIDTH = 0.1  # Rows this near to a cut-off, in standard deviations of the margin, are approved in part.
_LEAST_SLOPE = 0.01
_LEAST_SHARE = 0.001  # Of an additive term that is kept, so that rounding cannot reverse it.
_RIDGE = 0.005  # What a change costs beyond its loss, which keeps rarely seen parts near their factor of 1.
_ROOM = 0.99  # Of each limit, since the calibrator is fitted afterwards.
_STIFFNESS = 30.0  # How much more than a gap it costs to harm a group, or to flatten the scores.
_UNNOTICED = 0.05  # Where no effect may grow, the calibrator may still stretch them all by this much.
_STEPS = 4


def compress(task: SearchTask) -> Iterator[Correction]:
    """Yield the best correction at each ω, until the gaps are closed or stop closing."""
    problem = _Problem(task)
    state = first = problem.state(problem.identity)
    if first.gap == 0 or (unit := problem.half_price(first)) == 0:
        return
    for price in PRICES.tolist():
        last, state = state, problem.solve(state, price * unit, price)
        if problem.allow_for_calibrator(state):
            state = problem.solve(problem.state(state.point), price * unit, price)
        yield problem.correction(state.point, price * unit)
        if state.gap < 0.03 * first.gap or (price > 3 and last.gap - state.gap < 0.01 * first.gap):
            return


def between(start: Correction, end: Correction, share: float) -> Correction:
    """Go a share of the way from one correction to another. What both keep, this keeps too."""
    scale = start.scale + share * (end.scale - start.scale)
    first, last = np.array(start.multipliers or 1.0), np.array(end.multipliers)
    multipliers = first + share * end.scale / scale * (last - first)
    omega = (1 - share) * (start.omega or 0) + share * (end.omega or 0)
    return Correction(multipliers=tuple(multipliers.round(6).tolist()), scale=scale, omega=omega)


@dataclass(frozen=True)
class _State:
    """A point, ``[slope, shift, *factors]``, with its loss and what is to be at most zero there.

    ``excesses`` are the gaps, then the harm to each group, the flatness, and the growth of each proxy.
    """

    point: Vector
    margins: Vector
    loss: float
    gradient: Vector
    excesses: Vector
    jacobian: Matrix
    gap: float

    def merit(self, weights: Vector) -> float:
        return self.loss + float(weights @ self.excesses.clip(0) ** 2) / 2


class _Design:
    """The margin as a linear function of the point, with each row's place in each driver's table."""

    def __init__(self, task: SearchTask, parts: Sequence[Effect]) -> None:
        values, margins = task.sample.rows.values, task.sample.margins
        cells, tables = [], []
        for column, neighbours in groupby(parts, key=lambda part: part.column):
            own = list(neighbours)
            tables.append(sparse.csr_array(np.array([[*part.offsets, part.missing] for part in own]).T))
            cells.append(_places(own[0], values[:, column]))
        drivers = sum(own @ table.sum(axis=1) for own, table in zip(cells, tables, strict=True))
        restored = sum(part(values[:, part.column]) for part in task.parts[len(parts) :])
        self.base: Vector = restored + np.full(len(values), task.sample.line_weights @ margins)
        rest = np.column_stack([margins - self.base - drivers, np.ones(len(values))])
        self._cells = sparse.hstack([sparse.csr_array(rest), *cells], format="csr")
        self._tables = sparse.block_diag([sparse.eye_array(2), *tables], format="csr")
        self._transposed = self._cells.T, self._tables.T.tocsr()

    def margins(self, point: Vector) -> Vector:
        return np.asarray(self.base + self._cells @ (self._tables @ point))

    def sums(self, weights: Matrix) -> Matrix:
        """Turn derivatives in the rows' margins, one line for each figure, into derivatives in the point."""
        return np.asarray(self._transposed[1] @ (self._transposed[0] @ weights.T)).T

    def squares(self, weights: Vector) -> Matrix:
        """Return ``Σ weight · x xᵀ`` over the rows, where ``x`` is a row's derivative in the point."""
        products = self._transposed[0].tocsr() @ (sparse.diags_array(weights) @ self._cells)
        return np.asarray((self._transposed[1] @ products @ self._tables).toarray())


class _Problem:
    def __init__(self, task: SearchTask) -> None:
        self._task, sample = task, task.sample
        self._parts = [part for part in task.parts if part.column in task.drivers]
        self._design = _Design(task, self._parts)
        self.identity = np.array([1.0, 0.0, *np.ones(len(self._parts))])

        # The loss is in units of what flattening all the scores would cost, to the second order.
        margins, slopes = tamed(sample.margins, sample.link), score_slopes(sample.scores, sample.link)
        curvature = sample.loss_weights * slopes
        self._unit = float(curvature @ (margins - curvature @ margins / curvature.sum()) ** 2)
        floored = sample.line_weights * curvature.sum() * 0.1
        hessian = self._design.squares((curvature + floored) / self._unit)
        self._ridge = _RIDGE * np.diag(hessian) + np.append(
            [1e-3, 1e-6 * hessian[1, 1]], [1e-6] * len(self._parts)
        )
        self._whiten = solve_triangular(
            np.linalg.cholesky(hessian + np.diag(self._ridge)), np.eye(len(hessian)), lower=True
        ).T

        self._masses = np.vstack([sample.masses.toarray(), sample.weights])
        self._cuts = [0.0] * len(task.aim.shares)
        self._contrasts, self._gap_weights = self._find_contrasts()
        self._floors = np.array([self._floor(part) for part in self._parts])
        self._most = max(_ROOM / task.options.compression_bounds[0], 1)
        self._allowed_flatness = 0.0 if self._most > 1 else _UNNOTICED
        self._active = np.zeros(0, np.intp)
        self._proxies, self._proxy_offsets, self._proxy_limits = (
            np.zeros((0, len(hessian))),
            np.zeros(0),
            np.zeros(0),
        )
        if guard := task.guard:
            added = np.array([guard.added(part) for part in task.parts]).T
            own, rest = added[:, : len(self._parts)], guard.original - added.sum(axis=1)
            self._proxies = np.column_stack([rest, 0 * rest, own])
            self._proxy_offsets = guard.original - self._proxies @ self.identity
            self._proxy_limits = np.maximum(
                _ROOM * guard.limits, np.minimum(abs(guard.original), guard.limits / 2)
            )

    def state(self, point: Vector) -> _State:
        sample, margins = self._task.sample, self._design.margins(point)
        scores, weights = to_score(margins, sample.link), sample.loss_weights / self._unit
        errors = weights * (scores - sample.scores)
        # The scores are too flat by as much as stretching them would take to reach the least loss.
        curvature, centred = weights * score_slopes(scores, sample.link), tamed(margins, sample.link)
        centred -= curvature @ centred / curvature.sum()
        spread = curvature @ centred**2
        flatness = -errors @ centred / spread
        in_rows = -(errors + (1 + 2 * flatness) * curvature * centred) / spread
        gradient, flatness_slopes = self._design.sums(np.array([errors, in_rows]))
        rates, rate_slopes = self._approvals(margins)
        proxies, change = self._proxies @ point + self._proxy_offsets, point - self.identity
        excesses = self._contrasts @ rates
        return _State(
            point=point,
            margins=margins,
            loss=float(weights @ self._row_losses(margins, scores) + self._ridge @ change**2 / 2),
            gradient=gradient + self._ridge * change,
            excesses=np.concatenate(
                [
                    excesses,
                    [flatness - self._allowed_flatness],
                    proxies - self._proxy_limits,
                    -proxies - self._proxy_limits,
                ]
            ),
            jacobian=np.vstack(
                [self._contrasts @ rate_slopes, flatness_slopes, self._proxies, -self._proxies]
            ),
            gap=float(self._gap_weights @ excesses[: len(self._gap_weights)].clip(0) ** 2) ** 0.5,
        )

    def half_price(self, state: _State) -> float:
        """Return the ω at which half of the gap would close, if nothing limited the factors."""
        count = len(self._gap_weights)
        slopes = (self._gap_weights * state.excesses[:count].clip(0) / state.gap) @ state.jacobian[:count]
        reach = float(np.square(slopes @ self._whiten).sum())
        return 1 / reach if reach > 1e-12 else 0.0

    def solve(self, state: _State, omega: float, price: float) -> _State:
        is_calibrated = self._task.options.calibration != "none"
        weights = np.concatenate(
            [
                omega * self._gap_weights,
                np.full(len(self._contrasts) - len(self._gap_weights), _STIFFNESS * omega),
                [_STIFFNESS * (1 + price) * is_calibrated],
                np.full(2 * len(self._proxies), 1e3 * (1 + price) / self._task.sample.margins.var()),
            ]
        )
        for _ in range(_STEPS):
            step, before = self._step(state, weights), state.merit(weights)
            # A point beyond a limit that was just tightened has to move, whatever that costs.
            is_forced = state.point[2:].max() > self._most + 1e-6
            for share in (1, 0.5, 0.2):
                trial = self.state(state.point + share * step)
                if is_forced or trial.merit(weights) < before:
                    state = trial
                    break
            if before - state.merit(weights) < 0.002 * (omega * state.gap**2 / 2 + abs(state.loss)):
                break
        return state

    def allow_for_calibrator(self, state: _State) -> bool:
        """Tighten the limits by what the real calibrator adds to effects. Say whether one is now passed."""
        task, link, slope = self._task, self._task.sample.link, state.point[0]
        calibrator = task.calibrator(state.margins)
        some = np.quantile(state.margins, np.linspace(0.05, 0.95, 19))
        steepness = np.std(to_margin(calibrator(some, link), link)) / (np.std(some) or 1)
        self._most = max(_ROOM / task.options.compression_bounds[0] / max(float(steepness), 1), 1)
        is_passed = state.point[2:].max() > self._most / _ROOM + 1e-6
        if task.guard:
            effects = task.guard.effects(task.calibrated(self.correction(state.point, slope), task.parts))
            self._proxy_offsets = effects - self._proxies @ state.point
            is_passed |= (abs(effects) > task.guard.limits).any()
        return bool(is_passed)

    def correction(self, point: Vector, omega: float) -> Correction:
        slope = max(float(point[0]), _LEAST_SLOPE)
        restored = np.full(len(self._task.parts) - len(self._parts), max(1 / slope, 1))
        multipliers = np.append(np.maximum((point[2:] / slope).round(6), self._floors), restored.round(6))
        return Correction(multipliers=tuple(multipliers.tolist()), scale=slope, omega=omega)

    def _step(self, state: _State, weights: Vector) -> Vector:
        """Minimise the quadratic model within the limits.

        Once the Hessian is the identity, that is the nearest point of a polyhedron, which non-negative least
        squares finds (Lawson and Hanson, chapter 23). Each excess has a coordinate of its own there.
        """
        limits, least = self._limits()
        used = np.flatnonzero(weights)
        free = -self._whiten @ (state.gradient @ self._whiten)
        lines = np.vstack([limits, -state.jacobian[used]])
        needs = np.append(least - limits @ state.point, state.excesses[used]) - lines @ free
        slack = np.vstack([np.zeros((len(limits), len(used))), np.diag(weights[used] ** -0.5)])
        sides = np.hstack([lines @ self._whiten, slack])
        sizes = np.linalg.norm(sides, axis=1)
        system = np.vstack([sides.T, needs]) / sizes
        goal, nearest = np.eye(len(system))[-1], np.zeros(len(system) - 1)
        # Few limits bind. Start from those that did last time, and add any that the answer passes.
        tried = np.union1d(self._active[self._active < len(needs)], np.flatnonzero(system[-1] > 1e-9))
        while len(tried):
            pulls = nnls(system[:, tried], goal, maxiter=20 * len(tried))[0]
            residual = system[:, tried] @ pulls - goal
            nearest, self._active = -residual[:-1] / residual[-1], tried[pulls > 0]
            passed = np.setdiff1d(np.flatnonzero(system[-1] - nearest @ system[:-1] > 1e-9), tried)
            tried = np.union1d(tried, passed) if len(passed) else passed
        return np.asarray(free + self._whiten @ nearest[: len(free)])

    def _limits(self) -> tuple[Matrix, Vector]:
        """Return ``A`` and ``b`` of the limits ``A · point ≥ b``."""
        task, each = self._task, np.eye(len(self.identity))
        slopes = _LEAST_SLOPE, 1.0 if len(task.parts) > len(self._parts) else self._most
        # A lower slope would gain a scorecard nothing, and would flatten the bins that no row falls in.
        is_needless = task.constraints.additive and self._floors.max() < 1 and not task.some_fixed
        if is_needless or task.options.calibration == "none":
            slopes = 1.0, 1.0
        limits = [each[:1], -each[:1], each[2:] - np.outer(self._floors, each[0]), -each[2:]]
        least = [slopes[0], -slopes[1], *[0.0] * len(self._parts), *[-self._most] * len(self._parts)]
        if task.options.calibration == "none":
            return np.vstack([*limits, each[1], -each[1]]), np.array([*least, 0, 0])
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

    def _find_contrasts(self) -> tuple[Matrix, Vector]:
        """Return the gaps, and then each group's harm, as sums of approval rates. And each gap's weight."""
        sample, aim = self._task.sample, self._task.aim
        rates = self._approvals(sample.margins)[0]
        lines = np.eye(len(rates)).reshape(len(aim.shares), -1, len(rates))
        gaps = lines[:, sample.pairs[..., 0]] - lines[:, sample.pairs[..., 1]]
        weights = np.multiply.outer(aim.weights, gap_weights(sample))
        gaps, weights = gaps[weights > 0], weights[weights > 0]
        if aim.two_sided:
            gaps, weights = np.vstack([gaps, -gaps]), np.tile(weights, 2)
        references, groups = (lines[:, own].reshape(-1, len(rates)) for own in sample.overall_pairs.T)
        floors = np.minimum(groups @ rates / np.maximum(references @ rates, 1e-12), 1) - MOST_HARM / 4
        return np.vstack([gaps, floors[:, None] * references - groups]), weights

    def _approvals(self, margins: Vector) -> tuple[Vector, Matrix]:
        """Return each group's smoothed approval rate at each share, and its derivatives in the point.

        The cut-off moves so as to hold the share, and the bandwidth follows the margins' spread.
        """
        sample = self._task.sample
        deviations = margins - sample.line_weights @ margins
        variance = max(float(sample.line_weights @ deviations**2), 1e-300)
        scale = favorable_sign(sample.favorable) / (_BANDWIDTH * variance**0.5)
        widening = self._design.sums((sample.line_weights * deviations / variance)[None])
        rates, slopes = [], []
        for place, share in enumerate(self._task.aim.shares):
            for _ in range(30):  # Newton's steps from the last cut-off.
                leads = scale * deviations - self._cuts[place]
                approved = expit(leads)
                nearness = approved * (1 - approved)
                if abs(surplus := sample.weights @ approved - share) < 2e-3 * share * (1 - share):
                    break
                self._cuts[place] += float(np.clip(surplus / (sample.weights @ nearness + 1e-12), -2, 2))
            near = self._masses * nearness
            moves = scale * self._design.sums(near) - (near @ leads)[:, None] * widening
            followed = near[:-1].sum(axis=1) / (near[-1].sum() + 1e-300)
            rates.append(self._masses[:-1] @ approved - followed * surplus)
            slopes.append(moves[:-1] - np.outer(followed, moves[-1]))
        return np.concatenate(rates), np.concatenate(slopes)

    def _row_losses(self, margins: Vector, scores: Vector) -> Vector:
        """Return the loss that goes with the link, whose least is zero and keeps the mean score."""
        sample = self._task.sample
        if sample.link == "identity":
            return (margins - sample.margins) ** 2 / 2
        if sample.link == "log":
            rise = scores - sample.scores
        else:
            rise = np.log(np.maximum(1 - sample.scores, 1e-15) / np.maximum(1 - scores, 1e-15))
        return np.asarray(rise - sample.scores * (margins - sample.margins))


def _places(part: Effect, values: Vector) -> Any:
    """Give each row's weight on each entry of a part's table. Between two knots a row has two."""
    count = len(part.offsets)
    places = replace(part, offsets=tuple(map(float, range(count))), missing=float(count))(values)
    below = places.astype(np.intp)
    weights = np.column_stack([1 - (places - below), places - below]).ravel()
    entries = np.column_stack([below, np.minimum(below + 1, count)]).ravel()
    matrix = sparse.csr_array((weights, entries, np.arange(0, len(weights) + 1, 2)), (len(values), count + 1))
    matrix.eliminate_zeros()
    return matrix
