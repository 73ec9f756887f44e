"""Scoring rows with a bundle."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from evenscore.core.bundle.bundle import Bundle
from evenscore.core.data.tables import as_table
from evenscore.offline.scoring.tables import Scoring
from evenscore.offline.spark import is_spark_frame


def score(bundle: Bundle | str | Path, data: Any, *, keep: Sequence[str] = (), reasons: int = 0) -> Any:
    """Score rows, and return a Polars frame with one row for each, in order.

    Its columns are those named in ``keep``, ``score``, ``original_score`` and, if the bundle has a
    threshold, ``decision`` (1 is favourable). An IGD detector adds ``decision_before`` and ``flagged``.
    ``reasons`` adds that many columns, naming the features that count most against each row.

    A Spark DataFrame gives a Spark DataFrame, which is computed by the executors.
    """
    bundle = bundle if isinstance(bundle, Bundle) else Bundle.load(bundle)
    scoring = Scoring(bundle, keep=[keep] if isinstance(keep, str) else keep, reasons=reasons)
    if is_spark_frame(data):
        from evenscore.offline.spark.scoring import score_frame

        return score_frame(scoring, data)
    table = as_table(data)
    scoring.check(table)
    scored, unseen = scoring.score(table)
    unseen.warn()
    return scored
