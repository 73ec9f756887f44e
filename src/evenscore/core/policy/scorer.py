"""The one scoring path: a policy applied to a model, and then IGD's run-time rule."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeAlias

import numpy as np

from evenscore.core.arrays import Mask, Vector
from evenscore.core.data.schema import Favorable, Rows
from evenscore.core.metrics.decisions import decide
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


class DecisionReview(Protocol):
    """A second look at the threshold's decisions. IGD's detector is one."""

    def review(self, scorer: "Scorer", rows: Rows, scores: Scores, groups: RowGroups | None) -> Scores: ...


@dataclass(frozen=True)
class Scorer:
    """Applies a policy to a model, for reports, files, HTTP, Kafka and Spark alike."""

    model: Model
    policy: Policy
    favorable: Favorable
    threshold: float | None = None
    detector: DecisionReview | None = None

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
        decided = Scores(scores, original, decision)
        return decided if self.detector is None else self.detector.review(self, rows, decided, groups)

    def _after_and_before(self, rows: Rows) -> tuple[Vector, Vector]:
        values, link = rows.values, self.model.link
        if self.policy.transforms:
            both = self.model.margins(np.concatenate([values, self.policy.transform(values)]), rows.unseen)
            original, margins = both[: len(values)], both[len(values) :]
        else:
            original = margins = self.model.margins(values, rows.unseen)
        return self.policy.finish(margins, values, link), to_score(original, link)
