"""What an audit found."""

from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
import polars as pl
from msgspec import Struct

from evenscore.core.data.group_spec import ANY_GROUP
from evenscore.core.data.tables.writing import write_frames
from evenscore.core.errors import InputError
from evenscore.offline.checks import frames
from evenscore.offline.checks.business import Tiers
from evenscore.offline.checks.frames import data_frame, estimate_columns, named_columns
from evenscore.offline.checks.results import Validation
from evenscore.offline.inputs.columns import Columns
from evenscore.offline.measure.explanations import Driver, Explanation
from evenscore.offline.measure.periods import PeriodBias
from evenscore.offline.measure.predictors import PredictorBias
from evenscore.offline.measure.results import BiasReport, GroupBias, InsufficientData
from evenscore.offline.measure.selection_rates import SelectionRates

if TYPE_CHECKING:
    import pandas as pd

    from evenscore.offline.igd import Probe  # It brings scikit-learn, which an audit of scores does without.
else:
    Probe = Any  # ``inspect.signature`` and ``help`` look the name up.

_PRICE_CHANGES = "original_premium", "original_ratio", "pay_more", "pay_less", "lowest", "highest"


class AuditFacts(Struct, frozen=True, kw_only=True):
    """The bias of some scores, and what causes it if the model is known.

    On Spark, ``sampled_rows`` is the size of the sample behind the checks, costs and prices, if not all rows.
    """

    bias: BiasReport
    original: BiasReport | None = None
    validation: Validation | None = None
    explanations: tuple[Explanation, ...] = ()
    drivers: tuple[Driver, ...] = ()
    predictors: tuple[PredictorBias, ...] = ()
    probe: tuple[Probe, ...] | None = None
    selection_rates: SelectionRates | None = None
    tiers: Tiers | None = None
    original_tiers: Tiers | None = None
    periods: tuple[PeriodBias, ...] = ()
    sampled_rows: int | None = None
    warnings: tuple[str, ...] = ()
    declared: Columns
    provenance: dict[str, Any] = {}

    @property
    def comparisons(self) -> tuple[GroupBias | InsufficientData, ...]:
        """Each group against its reference group."""
        return self.bias.comparisons

    @property
    def excluded_rows(self) -> int:
        """The number of rows that lack a score or a group."""
        return self.bias.excluded_rows

    @property
    def has_references(self) -> bool:
        """Whether reference groups were named. An audit ``against_highest`` needs none."""
        return ANY_GROUP not in self.declared.groups.references

    def __repr__(self) -> str:
        return f"<Audit: {self.bias.brief()}>"

    def to_dict(self) -> dict[str, Any]:
        """Give every field as plain data, with those of ``bias`` at the top level."""
        facts: dict[str, Any] = msgspec.to_builtins(self)
        return {**facts.pop("bias"), **facts}

    def to_json(self) -> bytes:
        """Give what ``evenscore audit --json`` prints."""
        return msgspec.json.encode(self.to_dict())

    def comparisons_frame(self) -> "pd.DataFrame":
        """Give a row for each group. With group probabilities, ``linear_*`` columns have that estimate."""
        return frames.comparisons_frame(self.bias)

    def explanations_frame(self) -> "pd.DataFrame":
        """Give a row for each group and feature. There are none for a column of scores."""
        return frames.explanations_frame(self.explanations)

    def before_after_frame(self) -> "pd.DataFrame":
        """Give two rows for each group, whose ``stage`` is before or after the bundle's correction."""
        if self.original is None:
            raise InputError("Only a bundle has a before and an after. Audit one with --bundle.")
        return frames.before_after_frame(self.original, self.bias)

    def checks_frame(self) -> "pd.DataFrame":
        """Give a row for each check of a bundle's correction, with its ``result``."""
        return frames.checks_frame(self._validation())

    def business_frame(self) -> "pd.DataFrame":
        """Give what a bundle changes in approvals, bad rates and money, by scenario and group."""
        return frames.business_frame(self._validation())

    def tiers_frame(self) -> "pd.DataFrame":
        """Give a row for each group and tier: its ``share``, and the ``impact_ratio`` at its cut-off."""
        if self.tiers is None:
            raise InputError("There are no tiers. Audit with --tiers, the scores that divide them.")
        return data_frame(
            {"group": group.name, "tier": tier, "share": share, "cut_off": cut_off}
            | estimate_columns("impact_ratio", ratio)
            for group in self.tiers.groups
            for tier, share, cut_off, ratio in zip_longest(
                self.tiers.names, group.shares, self.tiers.cut_offs, group.impact_ratios
            )
        )

    def prices_frame(self) -> "pd.DataFrame":
        """Give a row for each group, with its mean ``premium`` and the ``ratio`` to its reference's."""
        if not self.bias.prices:
            raise InputError(
                "These scores are not premiums. Give --exposure and --favorable low, with no cut-off."
            )
        return data_frame(
            {"group": each.name, "premium": each.premium}
            | estimate_columns("ratio", each.ratio)
            | estimate_columns("claims_ratio", each.claims_ratio)
            | (estimate_columns("change", each.change.total) if each.change else {})
            | (named_columns(each.change, _PRICE_CHANGES) if each.change else {})
            for each in self.bias.prices
        )

    def periods_frame(self) -> "pd.DataFrame":
        """Give a row for each period and group."""
        if not self.periods:
            raise InputError("There are no periods. Audit with --period, the column of dates.")
        return data_frame(
            {"period": one.period}
            | frames.comparison_columns(each)
            | {"approved": one.approved, "auc": one.bias.auc, "loss": one.bias.loss}
            for one in self.periods
            for each in one.bias.comparisons
        )

    def selection_rates_frame(self) -> "pd.DataFrame":
        """Give a row for each category, and for each attribute's unknowns, in each ``segment`` if any."""
        return data_frame(self._rates().rows())

    def save_selection_rates(self, path: str | Path) -> None:
        """Write that table to a ``.csv``, ``.tsv``, ``.jsonl`` or ``.parquet`` file."""
        write_frames(iter([pl.DataFrame(self._rates().rows(), infer_schema_length=None)]), Path(path))

    def _validation(self) -> Validation:
        if self.validation is None:
            raise InputError("Only a bundle's correction is checked. Audit one with --bundle.")
        return self.validation

    def _rates(self) -> SelectionRates:
        if self.selection_rates is None:
            raise InputError("There is no table of selection rates. Audit with --against-highest.")
        return self.selection_rates
