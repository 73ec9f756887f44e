"""The one scoring path: a policy applied to a model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from evenscore.core.arrays import Mask, Vector
from evenscore.core.links import to_score
from evenscore.core.model import Model
from evenscore.core.policy import Policy
from evenscore.core.schema import Favorable, Rows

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

    def mitigated(self, rows: Rows) -> Vector:
        """Return the post-processed scores alone."""
        margins = self.model.margins(self.policy.transform(rows.values), rows.unseen)
        return self.policy.finish(margins, rows.values, self.model.link)

    def score(self, rows: Rows, groups: RowGroups | None = None) -> Scores:
        """Score rows before and after post-processing, in one call to the model."""
        values = rows.values
        if self.policy.transforms:
            both = self.model.margins(np.concatenate([values, self.policy.transform(values)]), rows.unseen)
            original, margins = both[: len(rows)], both[len(rows) :]
        else:
            original = margins = self.model.margins(values, rows.unseen)
        scores = self.policy.finish(margins, values, self.model.link)
        decision = None if self.threshold is None else decide(scores, self.threshold, self.favorable)
        return Scores(scores, to_score(original, self.model.link), decision)
