"""What an audit found."""

from typing import TYPE_CHECKING, Any

import msgspec
from msgspec import Struct

from evenscore.core.data.group_spec import ANY_GROUP
from evenscore.offline.checks.business import Tiers
from evenscore.offline.checks.results import Validation
from evenscore.offline.inputs.columns import Columns
from evenscore.offline.measure.explanations import Explanation
from evenscore.offline.measure.explanations.drivers import Driver
from evenscore.offline.measure.explanations.predictors import PredictorBias
from evenscore.offline.measure.periods import PeriodBias
from evenscore.offline.measure.results import BiasReport, GroupBias, InsufficientData
from evenscore.offline.measure.selection_rates import SelectionRates

if TYPE_CHECKING:  # It brings scikit-learn, which an audit of scores does without.
    from evenscore.offline.igd import Probe
else:
    Probe = Any  # ``inspect.signature`` and ``help`` look the name up.


class AuditFacts(Struct, frozen=True, kw_only=True):
    """The bias of some scores, and what causes it if the model is known. ``Audit`` describes the fields."""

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
