"""What an audit found."""

from typing import TYPE_CHECKING, Any

import msgspec
from msgspec import Struct

from evenscore.offline.bias.results import BiasReport, GroupBias, InsufficientData
from evenscore.offline.explanations import Explanation
from evenscore.offline.explanations.drivers import Driver
from evenscore.offline.explanations.predictors import PredictorBias
from evenscore.offline.inputs.columns import Columns

if TYPE_CHECKING:  # It brings scikit-learn, which an audit of scores does without.
    from evenscore.offline.igd import Probe


class AuditFacts(Struct, frozen=True, kw_only=True):
    """The bias of some scores, and what causes it if the model is known.

    When a bundle is audited, ``bias`` is of the scores that it serves and ``original`` of its model's own.
    ``warnings`` are the doubts that were raised about the data, and ``declared`` says how it was read.
    """

    bias: BiasReport
    original: BiasReport | None = None
    explanations: tuple[Explanation, ...] = ()
    drivers: tuple[Driver, ...] = ()
    predictors: tuple[PredictorBias, ...] = ()
    probe: "tuple[Probe, ...] | None" = None
    warnings: tuple[str, ...] = ()
    declared: Columns
    provenance: dict[str, Any] = {}

    @property
    def comparisons(self) -> tuple[GroupBias | InsufficientData, ...]:
        return self.bias.comparisons

    @property
    def excluded_rows(self) -> int:
        return self.bias.excluded_rows

    def __repr__(self) -> str:
        findings = (
            f"{each.group} against {each.reference}: "
            + (f"W1 {each.w1:.4g}" if isinstance(each, GroupBias) else "insufficient data")
            for each in self.comparisons
        )
        return f"<Audit: {'; '.join(findings)}>"

    def to_dict(self) -> dict[str, Any]:
        """Give the facts as plain data, with the fields of ``bias`` at the top level."""
        facts: dict[str, Any] = msgspec.to_builtins(self)
        return {**facts.pop("bias"), **facts}

    def to_json(self) -> bytes:
        return msgspec.json.encode(self.to_dict())
