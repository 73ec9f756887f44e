"""The base of adapters whose models may be trees."""

from abc import abstractmethod
from collections.abc import Callable, Sequence

import numpy as np

from evenscore.core.arrays import Matrix, Vector
from evenscore.core.jit import jit_is_disabled
from evenscore.core.models.links import to_score
from evenscore.core.models.model import Model
from evenscore.core.models.trees.ensemble import Ensemble, probe_rows
from evenscore.core.models.trees.kernel import FEW_ROWS, Kernel

_PROBES = 1000
_LARGE_BACKGROUND = 500  # Below this, one batch of every changed row is quicker than a call for each value.


class TreeModel(Model):
    """Predicts with the kernel once that has agreed with the library, and with the library otherwise."""

    kernel: Kernel | None = None

    @abstractmethod
    def native_margins(self, values: Matrix, unseen: Sequence[str] = ()) -> Vector:
        """Do what ``margins`` promises, for one row or more, with the library's own prediction."""

    def accelerate(self, ensemble: Ensemble | None) -> None:
        """Adopt a kernel if it gives the library's scores for rows drawn from the splits."""
        if ensemble is None or not ensemble.trees:
            return
        kernel = Kernel(ensemble, self.features, self.link)
        probes = probe_rows(self.features, ensemble.edges, count=_PROBES, missing=ensemble.takes_missing)
        expected = to_score(self.native_margins(probes), self.link)
        tolerance = 1e-9 if ensemble.precision is np.float64 else 1e-6
        in_one_batch = kernel.margins(probes)
        in_few_rows = [kernel.margins(part) for part in np.array_split(probes, len(probes) // FEW_ROWS + 1)]
        if np.array_equal(in_one_batch, np.concatenate(in_few_rows)) and np.allclose(
            to_score(in_one_batch, self.link), expected, rtol=0, atol=tolerance * abs(expected).max()
        ):
            self.kernel = kernel

    def margins(self, values: Matrix, unseen: Sequence[str] = ()) -> Vector:
        if not len(values):
            return np.empty(0)
        kernel = self._kernel_for(values)
        return kernel.margins(values) if kernel else self.native_margins(values, unseen)

    def varying(self, values: Matrix, columns: Sequence[int]) -> Callable[[Matrix], Vector]:
        kernel = self._kernel_for(values)
        return (kernel and kernel.varying(values, columns)) or super().varying(values, columns)

    def sweep(self, background: Matrix, column: int, grid: Vector) -> Matrix:
        if self.kernel is None or len(background) < _LARGE_BACKGROUND:
            return super().sweep(background, column, grid)
        margins = self.varying(background, [column])
        return np.array([margins(value) for value in grid]).reshape(len(grid), len(background))

    def thresholds(self, column: int) -> Vector | None:
        if self.kernel is None or self.features[column].categories is not None:
            return None
        return self.kernel.ensemble.edges(column)

    def _kernel_for(self, values: Matrix) -> Kernel | None:
        if self.kernel is None or jit_is_disabled():
            return None
        if not self.kernel.ensemble.takes_missing and np.isnan(values).any():
            return None  # The library refuses them, and should still do so.
        return self.kernel
