"""The rows that a corrected model is checked on, with both models' scores."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from evenscore.core.arrays import Matrix, Vector
from evenscore.core.data.schema import Rows
from evenscore.core.explain.dependence import BATCH_VALUES, draw_background
from evenscore.core.policy.scorer import Scorer
from evenscore.offline.search.cut_offs import CutOff
from evenscore.offline.search.sample import Sample
from evenscore.offline.search.task import Margins


@dataclass(frozen=True)
class ScoredRows:
    """``sample`` has the original model and its scores, and ``scorer`` has the correction.

    ``corrected_cuts`` has the corrected counterpart of each cut-off. If these rows helped to find the
    correction, ``cross_fitted`` has their scores by corrections that they did not help to find.
    """

    sample: Sample
    scorer: Scorer
    cut_offs: tuple[CutOff, ...]
    corrected_cuts: tuple[float, ...]
    cross_fitted: Vector | None = None
    level: float = 0.95
    seed: int = 0

    @cached_property
    def scores(self) -> Vector:
        """The scores that are served."""
        return Margins(self.sample).scores(self.scorer.policy)

    @property
    def judged_scores(self) -> Vector:
        """The scores that figures of fairness and accuracy rest on."""
        return self.scores if self.cross_fitted is None else self.cross_fitted

    @cached_property
    def judged_cuts(self) -> tuple[float, ...]:
        """The cut-offs on those scores."""
        if self.cross_fitted is None:
            return self.corrected_cuts
        sample = self.sample
        return tuple(
            each.matched(self.cross_fitted, sample.weights, sample.favorable) for each in self.cut_offs
        )

    @property
    def adjusted(self) -> list[int]:
        """The columns that the correction reads."""
        policy = self.scorer.policy
        columns = [each.column for each in policy.transforms] + [each.column for each in policy.effects]
        return list(dict.fromkeys(columns))

    def draw(self, count: int) -> Matrix:
        return draw_background(self.sample.rows.values, self.sample.weights, count, self.seed)

    def score(self, values: Matrix) -> tuple[Vector, Vector]:
        """Return the original and the corrected scores of other rows."""
        scorer = Scorer(self.scorer.model, self.scorer.policy, self.scorer.favorable)
        scores = scorer.score(Rows(values, self.sample.rows.unseen))
        return scores.original_score, scores.score

    def sweep(self, rows: Matrix, column: int, grid: Vector) -> tuple[Matrix, Matrix]:
        """Score rows with one feature set to each value of a grid: original and corrected, (grid, rows)."""
        scored = []
        for values in np.array_split(grid, min(len(grid), len(grid) * rows.size // BATCH_VALUES + 1)):
            probes = np.tile(rows, (len(values), 1))
            probes[:, column] = values.repeat(len(rows))
            scored.append(self.score(probes))
        original, corrected = np.concatenate(scored, axis=1).reshape(2, len(grid), len(rows))
        return original, corrected
