"""The main reasons for an unfavourable score, as the user's own features or reason codes."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from msgspec import Struct

from evenscore.core.arrays import Indices, Matrix, Vector
from evenscore.core.data.groups import Attribute, protected_features
from evenscore.core.data.names import find_name, is_named_like_protected
from evenscore.core.data.schema import Feature, Rows, favorable_sign
from evenscore.core.errors import InputError, listing, warn
from evenscore.core.explain.explainer import Explainer
from evenscore.core.metrics.decisions import decide

DEFAULT_REASONS = 4
NO_REASON = -1
_ROUNDING = 1e-12
_CUT_OFF_ROWS = 10
_WORDING_HEADERS = ("wording", "text", "description", "reason")


class Reason(Struct, frozen=True, omit_defaults=True):
    """A feature, the person's value of it, and how far that moved the score from a typical one.

    With reason codes, ``contribution`` is that of all the features with this ``code``, and ``feature`` is
    the one among them that counts most against the person.
    """

    feature: str
    value: float | str | None
    contribution: float
    code: str | None = None
    wording: str | None = None


@dataclass(frozen=True)
class ReasonCodes:
    """Each feature's code, and each code's wording. Features may share a code."""

    codes: dict[str, str]
    wordings: dict[str, str]

    @classmethod
    def read(cls, source: Any) -> "ReasonCodes":
        """Read a file or a frame with the columns ``feature``, ``code`` and, if wanted, ``wording``."""
        from evenscore.core.data.tables import as_table

        table, role = as_table(source), "--reason-codes"
        origin = str(source) if isinstance(source, str | Path) else role
        features, codes = (table.texts(name, role=role).to_list() for name in ("feature", "code"))
        header = next(filter(table.has, _WORDING_HEADERS), None)
        wordings = table.texts(header, role=role).to_list() if header else [None] * len(table)
        found = cls({}, {})
        for position, (feature, code, wording) in enumerate(zip(features, codes, wordings, strict=True)):
            place = f"In {origin}, {table.place(position)}"
            if feature is None or code is None:
                raise InputError(f"{place} has no {'feature' if code else 'code'}. Fill it in, or delete it.")
            if found.codes.setdefault(feature, code) != code:
                raise InputError(f"{place} gives {feature!r} a second code. Keep one for each feature.")
            if wording and found.wordings.setdefault(code, wording) != wording:
                raise InputError(f"{place} gives the code {code!r} a second wording. Keep one for each code.")
        return found

    def of(self, features: Sequence[str]) -> list[str]:
        """List each of a model's features' code. One that has none stands for itself, with a warning."""
        listed = [find_name(feature, self.codes) for feature in features]
        if lacking := [feature for feature, name in zip(features, listed, strict=True) if name is None]:
            problem = f"--reason-codes has no code for {listing(lacking)}"
            if unknown := [name for name in self.codes if name not in listed]:
                raise InputError(
                    f"{problem}, and names {listing(unknown)}, which the model does not take. "
                    "Correct the names, or give every feature a code."
                )
            warn(f"{problem}, so those reasons are given by the feature's name. Add a row for each.")
        return [self.codes[name] if name else feature for feature, name in zip(features, listed, strict=True)]


class ReasonFinder:
    """Ranks what counts against each row: features, or with ``codes``, the groups that share a code."""

    def __init__(
        self, explainer: Explainer, attributes: Sequence[Attribute] = (), codes: ReasonCodes | None = None
    ) -> None:
        self.explainer, self.features, self.coded = explainer, explainer.scorer.model.features, bool(codes)
        names = [feature.name for feature in self.features]
        own = codes.of(names) if codes else names
        self.names = list(dict.fromkeys(own))
        self.wordings = [codes.wordings.get(name) if codes else None for name in self.names]
        self.members = [np.flatnonzero(np.array(own) == name) for name in self.names]
        declared = protected_features(names, attributes)
        self.protected = {
            name: self.names.index(code)
            for name, code in zip(names, own, strict=True)
            if name in declared or is_named_like_protected(name)
        }

    def find(self, rows: Rows, count: int = DEFAULT_REASONS) -> "Reasons":
        """Find up to ``count`` reasons for each row, strongest first."""
        if count < 1:
            raise InputError(f"The number of reasons is {count}. Ask for at least 1.")
        scorer, found = self.explainer.scorer, self.explainer.contributions(rows)
        sign = favorable_sign(scorer.favorable)
        benefits = sign * found.values
        totals = self._by_name(benefits)
        if scorer.threshold is not None and len(self.explainer.background):
            # Someone who is nowhere below the average may still be refused, and is owed a reason.
            refused = ~decide(found.scores, scorer.threshold, scorer.favorable)
            if (unexplained := refused & (totals.min(axis=1) >= -_ROUNDING)).any():
                benefits[unexplained] -= self._at_cut_off
                totals = self._by_name(benefits)
        ranked = totals.argsort(axis=1, kind="stable")[:, :count]
        amounts = np.take_along_axis(totals, ranked, axis=1)
        ranked[amounts >= -_ROUNDING] = NO_REASON
        return Reasons(self, rows, ranked, sign * amounts * found.scale[:, None], benefits)

    def _by_name(self, benefits: Matrix) -> Matrix:
        """Add up the features that share a code."""
        if not self.coded:
            return benefits
        return np.column_stack([sum(benefits.T[columns]) for columns in self.members])

    @cached_property
    def _at_cut_off(self) -> Vector:
        """Average each feature's benefit over the background rows that are only just approved.

        If none is approved, take the most that each feature gives any of them.
        """
        scorer, rows = self.explainer.scorer, Rows(self.explainer.background)
        assert scorer.threshold is not None
        scores, sign = scorer.mitigated(rows), favorable_sign(scorer.favorable)
        approved = np.flatnonzero(decide(scores, scorer.threshold, scorer.favorable))
        nearest = approved[(sign * scores[approved]).argsort(kind="stable")[:_CUT_OFF_ROWS]]
        benefits = sign * self.explainer.contributions(rows.take(nearest) if len(nearest) else rows).values
        typical: Vector = benefits.mean(axis=0) if len(nearest) else benefits.max(axis=0)
        return typical

    def warm(self) -> None:
        """Load what a local model's reasons need, so that the first request does not wait for it."""
        if not self.explainer.scorer.model.remote and len(self.explainer.background):
            self.find(Rows(self.explainer.background[:1]))


@dataclass(frozen=True)
class Reasons:
    """``ranked``, shape (rows, count), has positions in the finder's ``names``, or else ``NO_REASON``."""

    finder: ReasonFinder
    rows: Rows
    ranked: Indices
    contributions: Matrix
    benefits: Matrix

    def by_row(self) -> list[list[Reason]]:
        return [
            [self._reason(row, rank) for rank, position in enumerate(ranked) if position != NO_REASON]
            for row, ranked in enumerate(self.ranked.tolist())
        ]

    @property
    def protected(self) -> Counter[str]:
        """Count, for each feature that is a protected attribute, the rows that have it as a reason."""
        return +Counter({name: int((self.ranked == at).sum()) for name, at in self.finder.protected.items()})

    def warnings(self) -> list[str]:
        return self.finder.explainer.warnings + protected_warnings(self.protected)

    def _reason(self, row: int, rank: int) -> Reason:
        finder, position = self.finder, self.ranked.item(row, rank)
        columns = finder.members[position]
        column = columns[self.benefits[row, columns].argmin()] if finder.coded else position
        feature = finder.features[column]
        return Reason(
            feature.name,
            decode_value(feature, self.rows.values.item(row, column), self.rows.unseen),
            self.contributions.item(row, rank),
            finder.names[position] if finder.coded else None,
            finder.wordings[position],
        )


def protected_warnings(counts: Mapping[str, int]) -> list[str]:
    return [
        f"The protected attribute {name!r} is among the reasons for {count:,} of the rows, because the model "
        "takes it as a feature. Review this before any notice is sent."
        for name, count in counts.items()
    ]


def decode_value(feature: Feature, value: float, unseen: Sequence[str]) -> float | str | None:
    """Turn an encoded cell back into what the user gave."""
    if math.isnan(value):
        return None
    if feature.categories is None:
        return value
    return feature.categories[int(value)] if value >= 0 else unseen[-1 - int(value)]
