"""Scoring a table with a bundle."""

import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from evenscore.core.bundle import Bundle
from evenscore.core.errors import EvenscoreWarning, InputError, listing
from evenscore.core.schema import Rows
from evenscore.core.scorer import RowGroups
from evenscore.core.tables import Table, as_table
from evenscore.offline.spark import is_spark_frame

_MOST_EXAMPLES = 5


def score(bundle: Bundle | str | Path, data: Any, *, keep: Sequence[str] = (), reasons: int = 0) -> Any:
    """Score rows, and return a Polars frame with one row for each, in order.

    Its columns are those named in ``keep``, ``score``, ``original_score`` and, if the bundle has a
    threshold, ``decision`` (1 is favourable). An IGD detector adds ``decision_before`` and ``flagged``.
    ``reasons`` adds that many columns, naming the features that count most against each row.

    A Spark DataFrame gives a Spark DataFrame, which is computed by the executors.
    """
    bundle = bundle if isinstance(bundle, Bundle) else Bundle.load(bundle)
    scoring = TableScoring(bundle, keep=[keep] if isinstance(keep, str) else keep, reasons=reasons)
    if is_spark_frame(data):
        from evenscore.offline.spark.scoring import score_frame

        return score_frame(scoring, data)
    table = as_table(data)
    scoring.check(table)
    scored = scoring.score(table)
    scoring.warn_of_unseen()
    return scored


@dataclass
class TableScoring:
    """Scores one table, whole or in chunks, and counts the categories in it that the model has not seen."""

    bundle: Bundle
    keep: Sequence[str] = ()
    reasons: int = 0
    _unseen_rows: Counter[str] = field(default_factory=Counter, init=False)
    _unseen_examples: dict[str, list[str]] = field(default_factory=dict, init=False)

    def check(self, table: Table) -> None:
        """Warn, once for a table, of what IGD will do with it."""
        manifest = self.bundle.manifest
        if manifest.detector and manifest.detector.mode == "enforce":
            manifest.detector.warn()
            if absent := [item.name for item in manifest.attributes if not table.has(item.name)]:
                warnings.warn(
                    f"The bundle enforces IGD, but the rows have no column {listing(absent)}, so it overrides "
                    "no decision on that account. Add the column.",
                    EvenscoreWarning,
                    stacklevel=3,
                )

    def score(self, table: Table) -> pl.DataFrame:
        kept = table.frame.select(
            pl.selectors.by_name([*{table.find(name, role="--keep"): 0 for name in self.keep}])
        )
        rows = table.encode(self.bundle.manifest.schema.features)
        self._count_unseen(rows)
        scores = self.bundle.scorer.score(rows, self._groups(table))
        flags = {
            "decision": scores.decision,
            "decision_before": scores.decision_before,
            "flagged": scores.flagged,
        }
        results = pl.DataFrame(
            {"score": scores.score, "original_score": scores.original_score}
            | {name: flag.astype(np.int8) for name, flag in flags.items() if flag is not None}
            | self._reasons(rows)
        )
        if taken := [name for name in kept.columns if name in results.columns]:
            raise InputError(
                f"--keep names {listing(taken)}, which the results also have. Rename the column."
            )
        return pl.DataFrame([*kept, *results])

    def warn_of_unseen(self) -> None:
        for name, count in self._unseen_rows.items():
            warnings.warn(
                f"The model has not seen the category of {name!r} in {count:,} of the rows, such as "
                f"{listing(self._unseen_examples[name])}. They were scored as it scores any unknown category.",
                EvenscoreWarning,
                stacklevel=3,
            )

    def _groups(self, table: Table) -> RowGroups | None:
        manifest = self.bundle.manifest
        if manifest.detector is None:
            return None
        return {
            item.name: table.texts(item.name).to_list()
            for item in manifest.attributes
            if table.has(item.name)
        }

    def _reasons(self, rows: Rows) -> dict[str, pl.Series]:
        if not self.reasons:
            return {}
        from evenscore.core.reasons import reasons

        found = reasons(self.bundle, rows, self.reasons)
        return {
            f"reason_{rank + 1}": pl.Series(
                [row[rank].feature if rank < len(row) else None for row in found], dtype=pl.String
            )
            for rank in range(min(self.reasons, rows.values.shape[1]))
        }

    def _count_unseen(self, rows: Rows) -> None:
        for feature, column in zip(self.bundle.manifest.schema.features, rows.values.T, strict=True):
            if rows.unseen and feature.categories is not None and len(codes := column[column < 0]):
                self._unseen_rows[feature.name] += len(codes)
                examples = [rows.unseen[-1 - int(code)] for code in np.unique(codes)[-_MOST_EXAMPLES:]]
                self._unseen_examples.setdefault(feature.name, examples)
