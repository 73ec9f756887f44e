"""Auditing rows that are in memory."""

from dataclasses import dataclass, replace

import msgspec
import numpy as np

from evenscore.core.arrays import Mask, Vector
from evenscore.core.bundle.bundle import Bundle
from evenscore.core.data.groups import Groups
from evenscore.core.data.schema import Favorable
from evenscore.core.data.segments import Segment
from evenscore.core.data.tables import Table
from evenscore.core.models.model import Model
from evenscore.offline.checks.audit import AuditFacts
from evenscore.offline.checks.business import LoanTerms
from evenscore.offline.inputs.columns import Columns
from evenscore.offline.inputs.hints import warn_about, warn_if_undecided
from evenscore.offline.inputs.subject import Subject
from evenscore.offline.measure.explanations import Explanation, Method, explain
from evenscore.offline.measure.explanations.predictors import predictor_biases
from evenscore.offline.measure.periods import find_periods, period_masks
from evenscore.offline.measure.request import BiasRequest
from evenscore.offline.measure.tally import tally
from evenscore.offline.provenance import data_hash, versions


@dataclass(frozen=True)
class AuditedRows:
    """All that an audit reads from a table. ``hints`` are the warnings that it raised."""

    subject: Subject
    labels: Vector | None
    groups: Groups
    segments: tuple[Segment, ...]
    periods: dict[str, Mask]
    hints: tuple[str, ...]

    @classmethod
    def read(cls, table: Table, subject: Subject, columns: Columns, request: BiasRequest) -> "AuditedRows":
        model = subject.scorer.model if subject.scorer else None
        labels, groups, segments = columns.read(table, model)
        periods = {}
        if request.period:
            dates = table.texts(request.period, role="--period")
            periods = period_masks(dates, find_periods(dates, request.period_length))
        hints = warn_about(
            table,
            columns,
            features=subject.features if subject.scorer else (),
            values=subject.rows.values if subject.scorer else subject.rows.values[:, :0],
            labels=labels,
            scores=subject.scores if subject.original_scores is None else subject.original_scores,
            model=model,
        )
        return cls(subject, labels, groups, segments, periods, hints)

    def measure(
        self, columns: Columns, request: BiasRequest, *, seed: int
    ) -> tuple[AuditFacts, "AuditedRows"]:
        """Return the figures, and these rows with the reference groups that the figures use."""
        subject, labels, segments = self.subject, self.labels, self.segments
        counted = tally(subject.scores, self.groups, labels=labels, segments=segments, periods=self.periods)
        measured = request.measure(lambda _: counted)
        groups, original = self.groups.against(measured.attributes), None
        if subject.original_scores is not None:
            unchanged = tally(subject.original_scores, groups, labels=labels, segments=segments)
            original = request.measure_original(lambda _: unchanged, measured)
        values = subject.rows.values
        read = values if subject.scorer else np.column_stack([subject.scores, values])
        chosen = request.threshold if request.approval_rate is None else measured.bias.threshold
        facts = AuditFacts(
            bias=measured.bias,
            original=original,
            predictors=predictor_biases(subject.features, values, groups, segments=segments),
            selection_rates=measured.selection_rates,
            periods=measured.periods,
            warnings=self.hints + warn_if_undecided(subject.scores, chosen) + measured.warnings,
            declared=columns,
            provenance={
                "data_hash": data_hash(read, labels, groups, segments),
                **subject.origin,
                "seed": int(seed),
                "versions": versions(),
            },
        )
        return facts, replace(self, groups=groups)

    def validate(self, bundle: Bundle, facts: AuditFacts, terms: LoanTerms, *, seed: int) -> AuditFacts:
        """Add the checks that a fit runs, and the correction's cost to the business."""
        from evenscore.offline.checks.run import validate_bundle  # It brings the search.

        assert facts.original
        validation = validate_bundle(
            bundle,
            self.subject.rows,
            self.groups,
            labels=self.labels,
            before=facts.original,
            after=facts.bias,
            terms=terms,
            seed=seed,
        )
        return msgspec.structs.replace(facts, validation=validation)

    def probe(self, facts: AuditFacts, *, budget: int, seed: int) -> AuditFacts:
        """Add the inputs whose decision reverses when their drivers are moved to the reference group's."""
        from evenscore.offline import igd  # It brings scikit-learn.

        assert self.subject.scorer
        scorer = replace(self.subject.scorer, threshold=facts.bias.threshold)
        moved = [each.column for each in facts.drivers] or None
        probes = igd.probe(scorer, self.subject.rows, self.groups, budget=budget, drivers=moved, seed=seed)
        return msgspec.structs.replace(facts, probe=probes)

    def explain(
        self, model: Model, favorable: Favorable, method: Method, *, budget: int | None, seed: int
    ) -> tuple[Explanation, ...]:
        rows = self.subject.rows
        return explain(
            model,
            rows.values,
            self.groups,
            favorable,
            method=method,
            segments=self.segments,
            budget=budget,
            unseen=rows.unseen,
            seed=seed,
        )
