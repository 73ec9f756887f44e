"""What a comparison of alternatives found."""

from typing import TYPE_CHECKING, Any

import msgspec
from msgspec import Struct

from evenscore.offline.checks.alternatives import Alternative, Paired
from evenscore.offline.inputs.columns import Columns
from evenscore.offline.results.frames import data_frame

if TYPE_CHECKING:
    import pandas as pd


class ComparisonFacts(Struct, frozen=True, kw_only=True):
    """Candidates, measured on the same rows. ``unscored_rows`` were left out because some had no score."""

    candidates: tuple[Alternative, ...]
    unscored_rows: int
    warnings: tuple[str, ...]
    declared: Columns
    provenance: dict[str, Any]

    @property
    def dominated(self) -> tuple[str, ...]:
        """The names of the candidates that another matches or beats on both fairness and accuracy."""
        return tuple(each.name for each in self.candidates if each.dominated_by)

    def candidates_frame(self) -> "pd.DataFrame":
        """Give each candidate's figures.

        Returns
        -------
        pandas.DataFrame
            A row for each candidate. A figure such as ``auc`` has its interval in ``auc_low`` and
            ``auc_high``, and its paired difference from the first candidate's in ``auc_change``,
            ``auc_change_low`` and ``auc_change_high``.

        Examples
        --------
        >>> scores = {"old": "debt_to_income", "new": "late_payments"}
        >>> groups = {"group": "sex", "reference": "male", "favorable": "low"}
        >>> evenscore.compare(evenscore.lending(500), scores, **groups).candidates_frame().candidate.tolist()
        ['old', 'new']
        """
        return data_frame(
            {"candidate": each.name, "dominated_by": ", ".join(each.dominated_by)}
            | _columns(each, "rank_w1", "impact_ratio", "auc", "loss", "bad_rate")
            for each in self.candidates
        )

    def comparisons_frame(self) -> "pd.DataFrame":
        """Give each candidate's figures for each group.

        Returns
        -------
        pandas.DataFrame
            A row for each candidate and group, with ``w1``, ``rank_w1`` and ``impact_ratio`` laid out as in
            `candidates_frame`.

        Examples
        --------
        >>> scores = {"old": "debt_to_income", "new": "late_payments"}
        >>> groups = {"group": "sex", "reference": "male", "favorable": "low"}
        >>> evenscore.compare(evenscore.lending(500), scores, **groups).comparisons_frame().group.tolist()
        ['sex: female', 'sex: female']
        """
        return data_frame(
            {"candidate": each.name, "group": group.name} | _columns(group, "w1", "rank_w1", "impact_ratio")
            for each in self.candidates
            for group in each.groups
        )


def _columns(result: object, *names: str) -> dict[str, float | None]:
    columns: dict[str, float | None] = {}
    for name in names:
        figure: Paired | None = getattr(result, name)
        for prefix, estimate in (name, figure), (f"{name}_change", figure and figure.difference):
            ends = msgspec.structs.astuple(estimate) if estimate else (None, None, None)
            columns |= dict(zip((prefix, f"{prefix}_low", f"{prefix}_high"), ends, strict=False))
    return columns
