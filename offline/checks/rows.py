"""The rows that a corrected model is validated on, with both models' scores."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from evenscore.core.arrays import Matrix, Vector
from evenscore.core.data.groups import Groups, comparison_name
from evenscore.core.data.schema import Rows
from evenscore.core.explain.dependence import BATCH_VALUES, draw_background
from evenscore.core.policy.scorer import Scorer
from evenscore.offline.search.sample import Sample


@dataclass(frozen=True)
class ScoredRows:
    """``sample`` has the original model and its scores, and ``scorer`` gives the corrected ``scores``.

    With no thresholds, each model approves the best ``approval_rate`` of its scores.
    """

    sample: Sample
    scorer: Scorer
    scores: Vector
    original_threshold: float | None
    approval_rate: float
    level: float = 0.95
    seed: int = 0

    @cached_property
    def groups(self) -> dict[str, Vector]:
        """Give the rows' weights in each group that is large enough to report, by the group's name."""
        return self.by_name(self.sample.groups.membership)

    def by_name(self, membership: Matrix) -> dict[str, Vector]:
        groups = self.sample.groups
        names = [comparison_name(each.name, value) for each in groups.attributes for value in each.values]
        return {names[column]: membership[:, column] for column in reported_columns(groups)}

    def draw(self, count: int) -> Matrix:
        return draw_background(self.sample.rows.values, self.sample.weights, count, self.seed)

    def sweep(self, rows: Matrix, column: int, grid: Vector) -> tuple[Matrix, Matrix]:
        """Score rows with one feature set to each value of a grid: original and corrected, (grid, rows)."""
        scorer, scored = Scorer(self.scorer.model, self.scorer.policy, self.scorer.favorable), []
        for values in np.array_split(grid, min(len(grid), len(grid) * rows.size // BATCH_VALUES + 1)):
            probes = np.tile(rows, (len(values), 1))
            probes[:, column] = values.repeat(len(rows))
            scores = scorer.score(Rows(probes, self.sample.rows.unseen))
            scored.append([scores.original_score, scores.score])
        original, corrected = np.concatenate(scored, axis=1).reshape(2, len(grid), len(rows))
        return original, corrected


def reported_columns(groups: Groups) -> list[int]:
    """List the groups that have enough rows, reference groups included, by their place in ``membership``."""
    return sorted(
        {place for each in groups.sufficient for place in (each.reference_column, each.group_column)}
    )
