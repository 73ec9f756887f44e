"""What ``audit`` returns."""

from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
import polars as pl

from evenscore.core.errors import InputError
from evenscore.offline.checks import frames
from evenscore.offline.checks.audit import AuditFacts
from evenscore.offline.checks.frames import business_frame, checks_frame
from evenscore.offline.checks.results import Validation
from evenscore.offline.measure.selection_rates import SelectionRates
from evenscore.offline.report.audit import audit_headline

if TYPE_CHECKING:
    import pandas as pd

    from evenscore.offline.report.audit import AuditReport

_BRIEF = [
    "attribute",
    "group",
    "reference",
    "w1",
    "low",
    "high",
    "linear_w1",
    "rank_w1",
    "impact_ratio",
    "status",
]


class Audit(AuditFacts, frozen=True, kw_only=True):
    """What ``audit`` found, and its report.

    Attributes
    ----------
    comparisons : tuple
        Each group against its reference, with ``w1``, its parts ``positive`` and ``negative``, its bounds
        ``low`` and ``high``, ``impact_ratio`` and more. With too few rows, ``w1`` is None.
    bias : BiasReport
        The comparisons, with ``auc``, ``loss``, ``threshold`` and ``approval_rate``.
    original : BiasReport or None
        For a bundle, the same for its model's own scores.
    validation : Validation or None
        For a bundle, the ``checks`` of its correction, those that ``failed``, and its ``business`` cost. It
        is None on Spark.
    explanations : tuple
        For a model, each feature's part in each comparison.
    drivers : tuple
        The features that move the bias.
    predictors : tuple
        How the features themselves differ between the groups.
    probe : tuple or None
        With `probe`, the inputs whose decision reverses.
    selection_rates : SelectionRates or None
        With `against_highest`, each category's rate over the highest.
    periods : tuple
        With `period`, the figures of each.
    excluded_rows : int
        The number of rows that lack a score or a group.
    warnings : tuple of str
        The doubts that were raised about the data.
    declared : Columns
        How the data was read.
    provenance : dict
        Hashes of the data and the model, and the libraries' versions.
    report : Report
        The findings in words, the plots, and the page that its ``save`` writes.

    Examples
    --------
    >>> rows = {"score": [0.7] * 50 + [0.4] * 50, "sex": ["male"] * 50 + ["female"] * 50}
    >>> found = evenscore.audit(rows, score="score", group="sex", reference="male", favorable="high")
    >>> found
    <Audit: female against male: W1 0.3>
    >>> found.comparisons_frame()[["group", "w1", "rank_w1"]]
        group   w1  rank_w1
    0  female  0.3      0.5
    """

    @classmethod
    def of(cls, facts: AuditFacts) -> "Audit":
        return cls(**msgspec.structs.asdict(facts))

    @property
    def report(self) -> "AuditReport":
        """The findings in words, the plots, and the page that ``save`` writes."""
        from evenscore.offline.report.audit import AuditReport

        return AuditReport.of(self)

    def comparisons_frame(self) -> "pd.DataFrame":
        """Give the comparisons as a table.

        Returns
        -------
        pandas.DataFrame
            A row for each group. With group probabilities, columns named ``linear_*`` have that estimate.
        """
        return frames.comparisons_frame(self.bias)

    def explanations_frame(self) -> "pd.DataFrame":
        """Give the explanations as a table.

        Returns
        -------
        pandas.DataFrame
            A row for each group and feature. It is empty for a column of scores.
        """
        return frames.explanations_frame(self.explanations)

    def before_after_frame(self) -> "pd.DataFrame":
        """Give a bundle's figures before and after its correction.

        Returns
        -------
        pandas.DataFrame
            Two rows for each group, told apart by ``stage``.
        """
        if self.original is None:
            raise InputError("Only a bundle has a before and an after. Audit one with --bundle.")
        return frames.before_after_frame(self.original, self.bias)

    def checks_frame(self) -> "pd.DataFrame":
        """Give the checks of a bundle's correction.

        Returns
        -------
        pandas.DataFrame
            A row for each check, with its ``result``.
        """
        return checks_frame(self._validation())

    def business_frame(self) -> "pd.DataFrame":
        """Give what a bundle's correction changes in approvals, bad rates and money.

        Returns
        -------
        pandas.DataFrame
            A row for each scenario, group and figure, with intervals.
        """
        return business_frame(self._validation())

    def periods_frame(self) -> "pd.DataFrame":
        """Give the figures over time.

        Returns
        -------
        pandas.DataFrame
            A row for each period and group.
        """
        if not self.periods:
            raise InputError("There are no periods. Audit with --period, the column of dates.")
        return frames.periods_frame(self.periods)

    def selection_rates_frame(self) -> "pd.DataFrame":
        """Give each category's selection rate and its ratio to the highest.

        Returns
        -------
        pandas.DataFrame
            A row for each category, and one for each attribute's unknowns.
        """
        return frames.data_frame(self._rates().rows())

    def save_selection_rates(self, path: str | Path) -> None:
        """Write the table of selection rates.

        Parameters
        ----------
        path : str or Path
            A file whose name ends in ``.csv``, ``.tsv``, ``.jsonl`` or ``.parquet``.
        """
        from evenscore.core.data.tables.writing import write_frames

        write_frames(iter([pl.DataFrame(self._rates().rows(), infer_schema_length=None)]), Path(path))

    def _validation(self) -> Validation:
        if self.validation is None:
            raise InputError("Only a bundle's correction is checked. Audit one with --bundle, without Spark.")
        return self.validation

    def _rates(self) -> SelectionRates:
        if self.selection_rates is None:
            raise InputError("There is no table of selection rates. Audit with --against-highest.")
        return self.selection_rates

    def _repr_html_(self) -> str:
        table = (
            self.selection_rates_frame() if self.selection_rates else self.comparisons_frame().filter(_BRIEF)
        )
        return frames.summary_html(audit_headline(self), table)
