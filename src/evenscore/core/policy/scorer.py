"""The one scoring path: a policy applied to a model, and then IGD's run-time rule."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np

from evenscore.core.arrays import Indices, Mask, Matrix, Vector
from evenscore.core.data.schema import Favorable, Rows
from evenscore.core.igd.detector import Detector, Rule
from evenscore.core.models.links import to_score
from evenscore.core.models.model import Model
from evenscore.core.policy.policy import Policy

RowGroups: TypeAlias = Mapping[str, Sequence[str | None]]
"""For each protected attribute, each row's value, or None where it was not given."""


@dataclass(frozen=True)
class Scores:
    """One entry for each row. A decision is True when it is favourable.

    Decisions are None without a threshold. ``flagged`` (likely individual bias) and ``decision_before``
    (the decision that the threshold alone gives) are None without an IGD detector.
    """

    score: Vector
    original_score: Vector
    decision: Mask | None = None
    decision_before: Mask | None = None
    flagged: Mask | None = None


def decide(scores: Vector, threshold: float, favorable: Favorable) -> Mask:
    """Say which scores get the favourable decision. The positive class is ``score > threshold``."""
    return scores > threshold if favorable == "high" else scores <= threshold


@dataclass(frozen=True)
class Scorer:
    """Applies a policy to a model, for reports, files, HTTP, Kafka and Spark alike."""

    model: Model
    policy: Policy
    favorable: Favorable
    threshold: float | None = None
    detector: Detector | None = None

    def mitigated(self, rows: Rows) -> Vector:
        """Return the post-processed scores alone."""
        margins = self.model.margins(self.policy.transform(rows.values), rows.unseen)
        return self.policy.finish(margins, rows.values, self.model.link)

    def score(self, rows: Rows, groups: RowGroups | None = None) -> Scores:
        """Score rows before and after post-processing, in one call to the model.

        ``groups`` never changes a score, and changes a decision only when the detector enforces. Then the
        flagged rows whose group is known cost a second call, for their counterfactuals.
        """
        scores, original = self._after_and_before(rows)
        if self.threshold is None:
            return Scores(scores, original)
        decision = decide(scores, self.threshold, self.favorable)
        if self.detector is None:
            return Scores(scores, original, decision)

        flagged = np.zeros(len(scores), dtype=np.bool_)
        known = []
        for rule, fire in self._rules:
            if len(fired := fire(rows.values, scores)):
                members, unknown = rule.sort_out(fired, rows.values, groups)
                flagged[members] = flagged[unknown] = True
                if len(members):
                    known.append((rule, members))
        if self.detector.mode == "audit" or not known:
            return Scores(scores, original, decision, decision, flagged)

        # Algorithm 1 of Lohia et al. A row that is flagged for several attributes gets its best outcome.
        moved = [rule.counterfactual(rows.values[members], scores[members]) for rule, members in known]
        counterfactual_scores = self.mitigated(Rows(np.concatenate(moved), rows.unseen))
        positions = np.concatenate([members for _, members in known])
        enforced = decision.copy()
        enforced[positions] = False
        enforced[positions[decide(counterfactual_scores, self.threshold, self.favorable)]] = True
        return Scores(scores, original, enforced, decision, flagged)

    def _after_and_before(self, rows: Rows) -> tuple[Vector, Vector]:
        values, link = rows.values, self.model.link
        if self.policy.transforms:
            both = self.model.margins(np.concatenate([values, self.policy.transform(values)]), rows.unseen)
            original, margins = both[: len(values)], both[len(values) :]
        else:
            original = margins = self.model.margins(values, rows.unseen)
        return self.policy.finish(margins, values, link), to_score(original, link)

    @cached_property
    def _rules(self) -> list[tuple[Rule, Callable[[Matrix, Vector], Indices]]]:
        from evenscore.core.igd.classifier import (
            firing,  # The monitor imports this module, and has no use for numba.
        )

        rules = self.detector.rules if self.detector else ()
        return [(rule, firing(rule.classifier)) for rule in rules if rule.classifier]
