"""What effect compression minimises, with its derivatives.

A point is ``[slope, shift, *factors]``, and its margin is ``slope · rest + shift + Σ factor · part``, where
``rest`` is the model's margin less all the parts. The objective is

    loss against the original scores + ω / 2 · Σ (gap in approvals)²

The gaps ignore the scores' scale, so flattening earns nothing. Stiffer terms of the same form keep each group
from harm, the scores from being flat, and each close proxy's effect from growing. Where the calibrator must
be a line, they also keep the scores near the original's on average, in each band.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np
from msgspec.structs import replace
from scipy import sparse
from scipy.special import expit

from evenscore.core.arrays import Matrix, Vector
from evenscore.core.data.schema import favorable_sign
from evenscore.core.models.links import to_score
from evenscore.core.policy.effects import Effect
from evenscore.offline.search.calibrate import calibration_tolerance
from evenscore.offline.search.margins import score_slopes, tamed
from evenscore.offline.search.outcomes import MOST_HARM, gap_weights
from evenscore.offline.search.task import SearchTask

ROOM = 0.99
"""The share of each limit that the search may use, since the calibrator is fitted afterwards."""

_BANDWIDTH = 5.5  # Over the root of the worst group's size, in standard deviations of the margin.
_RIDGE = 0.005  # What a change costs beyond its loss, which keeps rarely seen parts near their factor of 1.
_BANDS = (0.02, 0.15, 0.38, 0.62, 0.85, 0.98)
_HARM, _FLATNESS, _BEND, _PROXIES = 100.0, 30.0, 3.0, 1000.0  # How stiff each kind of term is.
_UNNOTICED = 0.05  # Where no effect may grow, the calibrator may still stretch them all by this much.


@dataclass(frozen=True)
class State:
    """A point with its loss, and the ``excesses`` that are to be at most zero. ``gap`` sums up the gaps."""

    point: Vector
    margins: Vector
    loss: float
    gradient: Vector
    excesses: Vector
    jacobian: Matrix
    gap: float

    def value(self, weights: Vector) -> float:
        return self.loss + float(weights @ self.excesses.clip(0) ** 2) / 2


class Objective:
    """``parts`` are those that a point scales, and ``hessian`` is the loss's near the original model."""

    def __init__(self, task: SearchTask) -> None:
        self._task, sample = task, task.sample
        self.parts = [part for part in task.parts if part.column in task.drivers]
        self.identity = np.array([1.0, 0.0, *np.ones(len(self.parts))])
        self._design = _Design(task, self.parts)

        # The loss is in units of what flattening all the scores would cost, to the second order.
        margins = tamed(sample.margins, sample.link)
        curvature = sample.loss_weights * score_slopes(sample.scores, sample.link)
        self._unit = float(curvature @ (margins - curvature @ margins / curvature.sum()) ** 2)
        # Rows with extreme scores gain curvature as they move, so they count a little from the start.
        squares = self._design.squares((curvature + 0.1 * curvature.sum() * sample.line_weights) / self._unit)
        self._ridge = _RIDGE * np.diag(squares) + np.append([1e-3, 0], np.full(len(self.parts), 1e-6))
        self.hessian: Matrix = squares + np.diag(self._ridge)

        self._masses = np.vstack([sample.masses.toarray(), sample.weights])
        # A narrow band aims better at the cut-off, but needs enough people in it not to fit their noise.
        self._bandwidth = float(
            np.clip(_BANDWIDTH / np.sqrt(sample.sizes[sample.worst_pairs].min()), 0.08, 0.3)
        )
        self._cuts = [0.0] * len(task.aim.shares)
        self._contrasts, self._gap_weights = self._find_contrasts()
        self._allowed_flatness = 0.0 if task.options.compression_bounds[0] < 1 else _UNNOTICED
        self._knots = np.unique(np.quantile(margins, _BANDS)) if task.calibration == "linear" else np.zeros(0)
        self._proxies = np.zeros((0, len(self.identity)))
        self._proxy_offsets = self._proxy_limits = np.zeros(0)
        if guard := task.guard:
            added = np.array([guard.added(part) for part in task.parts]).T
            rest = guard.original - added.sum(axis=1)
            self._proxies = np.column_stack([rest, 0 * rest, added[:, : len(self.parts)]])
            self._proxy_limits = guard.limits(ROOM, 1)
            self.observe_proxies(self.identity, guard.original)

    def observe_proxies(self, point: Vector, effects: Vector) -> None:
        """Take the proxies' true effects at a point, which a curved calibrator moves off their lines."""
        self._proxy_offsets = effects - self._proxies @ point

    def weights(self, omega: float, price: float) -> Vector:
        """Give each excess its weight. ``price`` is ω on a scale that is the same for all data."""
        harms, stiffness = len(self._contrasts) - len(self._gap_weights), 1 + price
        return np.concatenate(
            [
                omega * self._gap_weights,
                np.full(harms, _HARM * omega),
                [_FLATNESS * stiffness * (self._task.options.calibration != "none")],
                np.full(2 * len(self._knots), _BEND * stiffness / self._task.sample.scores.var()),
                np.full(2 * len(self._proxies), _PROXIES * stiffness / self._task.sample.margins.var()),
            ]
        )

    def gap_slopes(self, state: State) -> Vector:
        count = len(self._gap_weights)
        return np.asarray(
            (self._gap_weights * state.excesses[:count].clip(0) / state.gap) @ state.jacobian[:count]
        )

    def state(self, point: Vector) -> State:
        sample, margins = self._task.sample, self._design.margins(point)
        scores, weights = to_score(margins, sample.link), sample.loss_weights / self._unit
        errors = weights * (scores - sample.scores)
        # The scores are too flat by as much as they would have to be stretched to reach the least loss.
        curvature, centred = weights * score_slopes(scores, sample.link), tamed(margins, sample.link)
        centred -= curvature @ centred / curvature.sum()
        spread = curvature @ centred**2
        flatness = -errors @ centred / spread
        in_rows = (
            -(errors + curvature * ((1 + 2 * flatness) * centred - errors.sum() / curvature.sum())) / spread
        )
        gradient, flatness_slopes = self._design.sums(np.array([errors, in_rows]))

        rates, rate_slopes = self._approvals(margins)
        gaps, proxies = self._contrasts @ rates, self._proxies @ point + self._proxy_offsets
        growth = np.append(proxies, -proxies) - np.tile(self._proxy_limits, 2)
        bends, bend_slopes = self._bends(margins, scores)
        change = point - self.identity
        return State(
            point=point,
            margins=margins,
            loss=float(weights @ self._row_losses(margins, scores) + self._ridge @ change**2 / 2),
            gradient=gradient + self._ridge * change,
            excesses=np.concatenate([gaps, [flatness - self._allowed_flatness], bends, growth]),
            jacobian=np.vstack(
                [self._contrasts @ rate_slopes, flatness_slopes, bend_slopes, self._proxies, -self._proxies]
            ),
            gap=float(np.sqrt(self._gap_weights @ gaps[: len(self._gap_weights)].clip(0) ** 2)),
        )

    def _bends(self, margins: Vector, scores: Vector) -> tuple[Vector, Matrix]:
        """Return how far too high, and too low, the scores are around each knot, and the derivatives."""
        sample, knots = self._task.sample, self._knots
        if not len(knots):
            return knots, np.zeros((0, len(self.identity)))
        peaks = np.eye(len(knots))
        nearness = np.array([np.interp(margins, knots, peak) for peak in peaks])
        rises = np.pad(np.diff(peaks) / np.diff(knots), ((0, 0), (1, 1)))[:, knots.searchsorted(margins)]
        weights, errors = sample.loss_weights * len(knots), scores - sample.scores
        means = nearness @ (weights * errors)
        slopes = self._design.sums(weights * (nearness * score_slopes(scores, sample.link) + rises * errors))
        return np.append(means, -means) - calibration_tolerance(sample) * 0.6, np.vstack([slopes, -slopes])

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
        floors = np.minimum(groups @ rates / np.maximum(references @ rates, 1e-12), 1) - MOST_HARM / 10
        return np.vstack([gaps, floors[:, None] * references - groups]), weights

    def _approvals(self, margins: Vector) -> tuple[Vector, Matrix]:
        """Return each group's smoothed approval rate at each share, and its derivatives in the point.

        Rows near the cut-off are approved in part. The cut-off moves so as to hold the share,
        and the bandwidth follows the margins' spread.
        """
        sample = self._task.sample
        deviations = margins - sample.line_weights @ margins
        variance = max(float(sample.line_weights @ deviations**2), 1e-300)
        scale = favorable_sign(sample.favorable) / (self._bandwidth * variance**0.5)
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
        self._base: Vector = restored + np.full(len(values), task.sample.line_weights @ margins)
        rest = np.column_stack([margins - self._base - drivers, np.ones(len(values))])
        self._cells = sparse.hstack([sparse.csr_array(rest), *cells], format="csr")
        self._tables = sparse.block_diag([sparse.eye_array(2), *tables], format="csr")
        self._transposed = self._cells.T, self._tables.T.tocsr()

    def margins(self, point: Vector) -> Vector:
        return np.asarray(self._base + self._cells @ (self._tables @ point))

    def sums(self, weights: Matrix) -> Matrix:
        """Turn derivatives in the rows' margins, one line for each figure, into derivatives in the point."""
        return np.asarray(self._transposed[1] @ (self._transposed[0] @ weights.T)).T

    def squares(self, weights: Vector) -> Matrix:
        """Return ``Σ weight · x xᵀ`` over the rows, where ``x`` is a row's derivative in the point."""
        products = self._transposed[0].tocsr() @ (sparse.diags_array(weights) @ self._cells)
        return np.asarray((self._transposed[1] @ products @ self._tables).toarray())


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
