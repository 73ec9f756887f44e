"""An ensemble, laid out for fast prediction."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenscore.core.arrays import Indices, Mask, Matrix, Vector
from evenscore.core.data.schema import Feature
from evenscore.core.jit import doubles
from evenscore.core.models.links import Link, to_margin, to_score
from evenscore.core.models.trees.blocks import blocks, for_each_block, useful_threads
from evenscore.core.models.trees.ensemble import NEARLY_ZERO, Ensemble
from evenscore.core.models.trees.scan import MOST_LEAVES, Scan
from evenscore.core.models.trees.walk import Walk

FEW_ROWS = 24
"""Up to this many rows, walking is quicker than scanning."""

# A scan keeps its rows in the cache while the trees pass. A walk keeps a tree there while the rows pass.
_SCANNED_ROWS, _WALKED_ROWS = 1024, 16_384
_MOST_KEPT_BYTES = 256 * 2**20


class Kernel:
    """Predicts margins of ``link`` for encoded rows.

    Every path adds the same leaves in the same order, so a row's margin has the same bits alone, in
    a batch and through ``varying``. Nothing is changed after construction, so threads may share a kernel.
    """

    def __init__(self, ensemble: Ensemble, features: Sequence[Feature], link: Link) -> None:
        self.ensemble, self._link = ensemble, link
        self._columns = np.arange(len(features))
        self._zero_is_missing = np.array(
            [
                column in ensemble.zero_is_missing and feature.categories is None
                for column, feature in enumerate(features)
            ]
        )
        self._walk = Walk(ensemble, features)
        small = max(map(len, ensemble.trees)) < 2 * MOST_LEAVES
        self._scan = Scan(ensemble, features) if small else None

    def margins(self, values: Matrix) -> Vector:
        """Predict rows of shape (rows, features)."""
        values = self._prepared(values, self._columns)
        totals = self._starts(len(values))
        if len(values) <= FEW_ROWS:
            self._walk.add(values, totals)
            return self._finished(totals)

        def add_block(block: slice) -> None:
            if self._scan is None:
                self._walk.add(values[block], totals[block])
            else:
                self._scan.add(self._scan.lanes(values[block]), totals[block])

        threads = useful_threads(rows=len(values), trees=len(self.ensemble.trees))
        size = _SCANNED_ROWS if self._scan else min(_WALKED_ROWS, math.ceil(len(values) / threads))
        for_each_block(add_block, blocks(len(values), size), threads=threads)
        return self._finished(totals)

    def varying(self, values: Matrix, columns: Sequence[int]) -> Callable[[Matrix], Vector] | None:
        """Do the work on the other columns once, as ``Model.varying`` asks, or return None if none can be."""
        scan, rows, chosen = self._scan, len(values), self._columns[list(columns)]
        if scan is None or scan.bytes_per_row * rows > _MOST_KEPT_BYTES:
            return None
        values = self._prepared(values, self._columns)
        parts = blocks(rows, _SCANNED_ROWS)
        kept = {block.start: scan.lanes(values[block]) for block in parts}

        def margins(replacements: Matrix) -> Vector:
            replacements = self._prepared(np.broadcast_to(replacements, (rows, len(chosen))), chosen)
            totals = self._starts(rows)

            def add_block(block: slice) -> None:
                lanes = kept[block.start].copy()
                scan.fill(lanes, replacements[block], chosen)
                scan.add(lanes, totals[block])

            threads = useful_threads(rows=rows, trees=len(self.ensemble.trees))
            for_each_block(add_block, parts, threads=threads)
            return self._finished(totals)

        return margins

    @property
    def scans(self) -> bool:
        """Say whether the trees are small enough to have every split applied to every row."""
        return self._scan is not None

    def outcomes(self, values: Matrix) -> Callable[[slice], Mask]:
        """Prepare to say whether rows go right at a range of the splits. Only if it ``scans``."""
        scan = self._scan
        assert scan is not None
        lanes = scan.lanes(self._prepared(values, self._columns))
        return lambda splits: scan.outcomes(lanes[:, : len(values)], splits)

    def _prepared(self, values: Matrix, columns: Indices) -> Matrix:
        if values.shape[1:] != columns.shape:  # Compiled code checks no bounds.
            raise ValueError(f"Expected rows of {len(columns)} values, and got the shape {values.shape}.")
        if self.ensemble.zero_is_missing:
            values = np.where(self._zero_is_missing[columns] & (abs(values) <= NEARLY_ZERO), np.nan, values)
        return doubles(values)

    def _starts(self, rows: int) -> NDArray[Any]:
        totals = np.empty(rows, self.ensemble.precision)
        totals.fill(self.ensemble.start)
        return totals

    def _finished(self, totals: NDArray[Any]) -> Vector:
        margins = totals.astype(np.float64, copy=False)
        if self.ensemble.divisor != 1:
            margins /= self.ensemble.divisor
        if self.ensemble.link == self._link:
            return margins
        return to_margin(to_score(margins, self.ensemble.link), self._link)
