"""Measuring whether a correction lets a close proxy's effect grow.

A proxy's effect is the partial dependence of the final score, in link space, at the proxy's values, less its
mean over all the rows' values.
"""

from collections.abc import Sequence

import numpy as np

from evenscore.core.arrays import Matrix, Vector
from evenscore.core.explain.dependence import feature_cells, individual_dependence
from evenscore.core.models.links import to_margin
from evenscore.core.policy.calibrators import LinearCalibrator
from evenscore.core.policy.effects import Effect
from evenscore.core.policy.policy import Policy
from evenscore.offline.search.margins import tamed
from evenscore.offline.search.proxies import CloseProxy
from evenscore.offline.search.sample import Sample

_UNNOTICED = 0.004  # In log-odds, or as a share of the margins' spread.
_FEW_ROWS = 48
_DOUBT = 2  # Standard errors.


class ProxyGuard:
    """Holds each proxy's column and its original effect.

    An effect is taken to be as small as the background's noise allows, or the search would spend that noise.
    """

    def __init__(self, sample: Sample, proxies: Sequence[CloseProxy], background: Matrix) -> None:
        self._sample, self._background = sample, background
        self._grids: dict[int, tuple[Vector, Matrix]] = {}
        self._curves: dict[int, Matrix] = {}
        columns = []
        for column in dict.fromkeys(proxy.column for proxy in proxies):
            values = sample.rows.values[:, column]
            seen = ~(values < 0) | (sample.model.features[column].categories is None)
            values, weights = values[seen], sample.weights[seen]
            cells = feature_cells(sample.model, values, column)
            own = (weights * proxy.holds(values) for proxy in proxies if proxy.column == column)
            masses = np.array([np.bincount(cells.index, each) for each in (weights, *own) if each.any()])
            totals = masses.sum(axis=1, keepdims=True)
            self._grids[column] = cells.points, (masses / totals)[1:] - masses[0] / totals[0]
            self._curves[column] = individual_dependence(sample.model, background, column, cells.points)
            columns += [column] * (len(masses) - 1)
        self.columns = np.array(columns, np.intp)
        effects = self._effects(self._curves)
        means, doubts = effects.mean(axis=1), _DOUBT * effects.std(axis=1) / len(background) ** 0.5
        self.original: Vector = means - means.clip(-doubts, doubts)
        self._unnoticed = _UNNOTICED * (sample.margins.std() if sample.link == "identity" else 1)

    def limits(self, share: float, slacks: int) -> Vector:
        """Allow a share of each effect's size, and so many times an amount that no one would notice."""
        return np.asarray(share * np.abs(self.original) + slacks * self._unnoticed)

    def added(self, effect: Effect) -> Vector:
        """Return what adding an effect to the margin adds to each proxy's effect."""
        added = np.zeros(len(self.columns))
        if effect.column in self._grids:
            points, contrasts = self._grids[effect.column]
            added[self.columns == effect.column] = contrasts @ effect(points)
        return added

    def effects(self, policy: Policy) -> Vector:
        """Return each proxy's effect under a policy."""
        line = policy.calibrator if isinstance(policy.calibrator, LinearCalibrator) else None
        if line and not policy.transforms:
            return np.asarray(line.slope * (self.original + sum(map(self.added, policy.effects))))
        link, finals = self._sample.link, {}
        rows = self._background[: _FEW_ROWS if line else None]  # A line treats all rows much alike.
        for column, (points, _) in self._grids.items():
            margins = self._transformed(policy, rows, column) if policy.transforms else self._curves[column]
            margins = tamed(margins, link)
            for effect in policy.effects:
                margins = margins + (
                    effect(points)[:, None] if effect.column == column else effect(rows[:, effect.column])
                )
            finals[column] = to_margin(policy.calibrator(margins.ravel(), link), link).reshape(margins.shape)
        before = self._effects({column: curves[:, : len(rows)] for column, curves in self._curves.items()})
        return np.asarray(self.original + (self._effects(finals) - before).mean(axis=1))

    def _transformed(self, policy: Policy, rows: Matrix, column: int) -> Matrix:
        points = self._grids[column][0]
        for transform in policy.transforms:
            points = transform(points) if transform.column == column else points
        return individual_dependence(self._sample.model, policy.transform(rows), column, points)

    def _effects(self, curves: dict[int, Matrix]) -> Matrix:
        """Return each proxy's effect on each background row."""
        link = self._sample.link
        return np.concatenate(
            [contrasts @ tamed(curves[key], link) for key, (_, contrasts) in self._grids.items()]
        )
