"""The individual-bias detector of Lohia et al., as a bundle stores it."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Literal

import numpy as np
from msgspec import Struct

from evenscore.core.arrays import Indices, Matrix, Vector
from evenscore.core.data.groups import Attribute
from evenscore.core.data.schema import Rows
from evenscore.core.errors import warn
from evenscore.core.igd.classifier import LinearClassifier, StoredClassifier, prepare_classifier
from evenscore.core.igd.counterfactuals import Counterfactual, Flip
from evenscore.core.metrics.decisions import decide
from evenscore.core.policy.scorer import RowGroups, Scorer, Scores

_MEMBER, _OTHER, _UNKNOWN = range(3)


class Rule(Struct, frozen=True):
    """IGD for one group. ``classifier`` has learnt which of its rows have a bias score above ``tau``.

    Both are None when no decision needed to change, or none could.
    """

    attribute: Attribute
    group: str
    counterfactual: Counterfactual
    tau: float | None = None
    classifier: LinearClassifier | StoredClassifier | None = None

    def sort_out(
        self, fired: Indices, values: Matrix, groups: Mapping[str, Sequence[str | None]] | None
    ) -> tuple[Indices, Indices]:
        """Of the rows at which the classifier fired, return those in this group and those in no known one.

        When the model takes the attribute, the row itself says its group.
        """
        if isinstance(flip := self.counterfactual, Flip):
            return fired[values[fired, flip.column] == flip.group_value], fired[:0]
        given = groups.get(self.attribute.name) if groups else None
        if given is None:
            return fired[:0], fired
        texts = [given[row] for row in fired.tolist()]
        verdicts = {text: self._membership(text) for text in set(texts)}
        membership = np.fromiter(map(verdicts.get, texts), np.int8, len(texts))
        return fired[membership == _MEMBER], fired[membership == _UNKNOWN]

    def _membership(self, text: str | None) -> int:
        values = self.attribute.values
        if text not in values:
            position = None if text is None else self.attribute.find(text)
            if position is None:
                return _UNKNOWN
            text = values[position]
        return _MEMBER if text == self.group else _OTHER


class Detector(Struct, frozen=True, dict=True):
    """A rule for each group that had enough rows. ``target`` is the disparate impact ratio to reach."""

    mode: Literal["audit", "enforce"]
    target: float = 0.8
    rules: tuple[Rule, ...] = ()

    def review(self, scorer: Scorer, rows: Rows, scores: Scores, groups: RowGroups | None) -> Scores:
        """Flag rows with likely individual bias and, when enforcing, decide them by their counterfactuals."""
        score, original, decision = scores.score, scores.original_score, scores.decision
        assert decision is not None
        assert scorer.threshold is not None
        flagged = np.zeros(len(score), dtype=np.bool_)
        known = []
        for rule, classify in self._classifiers:
            if len(fired := classify(rows.values, score)):
                members, unknown = rule.sort_out(fired, rows.values, groups)
                flagged[members] = flagged[unknown] = True
                if len(members):
                    known.append((rule, members))
        if self.mode == "audit" or not known:
            return Scores(score, original, decision, decision, flagged)

        # Algorithm 1 of Lohia et al. A row that is flagged for several attributes gets its best outcome.
        moved = [rule.counterfactual(rows.values[members], score[members]) for rule, members in known]
        counterfactual_scores = scorer.mitigated(Rows(np.concatenate(moved), rows.unseen))
        positions = np.concatenate([members for _, members in known])
        enforced = decision.copy()
        enforced[positions] = False
        enforced[positions[decide(counterfactual_scores, scorer.threshold, scorer.favorable)]] = True
        return Scores(score, original, enforced, decision, flagged)

    @cached_property
    def _classifiers(self) -> list[tuple[Rule, Callable[[Matrix, Vector], Indices]]]:
        return [(rule, prepare_classifier(rule.classifier)) for rule in self.rules if rule.classifier]

    def warn(self) -> None:
        """Remind whoever fits or serves an enforcing detector of what it does."""
        if self.mode == "enforce":
            warn(
                "IGD is in enforce mode: it reads the protected attribute of each request and changes "
                "decisions because of it. That is unlawful in some settings, such as much of US credit and "
                "hiring. Take legal advice, or fit with --igd audit, which changes no decision."
            )
