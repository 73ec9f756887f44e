"""Outcomes that are known for some rows only, such as the applicants whom a lender approved.

If having an outcome does not depend on the score, the rows that have one stand for all. Otherwise the
unknown ones are estimated by a logistic regression of the known ones on the original score's log odds.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import logit

from evenscore.core.arrays import Indices, Mask, Matrix, Vector
from evenscore.core.data.groups import Groups
from evenscore.core.metrics.histogram import weighted_counts
from evenscore.core.metrics.performance import row_losses
from evenscore.core.metrics.wasserstein import mid_ranks
from evenscore.offline.checks.estimates import Statistic
from evenscore.offline.measure.results import UnknownOutcomes

FEWEST_OF_EACH = 10
_CLEAR = 3.3  # Standard errors. Chance goes so far once in 1,000 times.
_SUREST = 1e-6


@dataclass(frozen=True)
class FilledLabels:
    """``values`` has each row's label, or its chance of a 1 where that is ``estimated``, or else NaN.

    The last three fields are the delta method's: how each estimate moves with the regression's coefficients,
    how each known row moves those, and how far an outcome falls from its chance.
    """

    values: Vector
    estimated: Mask
    unknown: UnknownOutcomes | None = None
    slopes: Matrix | None = None
    pulls: Matrix | None = None
    scatter: Vector | None = None

    @property
    def withheld(self) -> bool:
        return self.unknown is not None and self.unknown.treatment == "withheld"

    @property
    def binary(self) -> bool:
        return _is_binary(self.values[~self.estimated])

    @property
    def known(self) -> Vector:
        """Mark with 1 the rows that have a label or an estimate."""
        return (~np.isnan(self.values)).astype(float)

    @property
    def ones(self) -> Vector:
        return np.nan_to_num(self.values)

    def flipped(self) -> "FilledLabels":
        """Exchange 0 and 1."""
        if self.slopes is None or self.scatter is None:
            return replace(self, values=1 - self.values)
        return replace(self, values=1 - self.values, slopes=-self.slopes, scatter=-self.scatter)

    def influence(self, weights: Vector, *, scatter: bool = True) -> Vector:
        """Give what estimating adds to each row's influence on ``weights @ values``."""
        if self.slopes is None or self.pulls is None or self.scatter is None:
            return np.zeros(len(weights))
        added: Vector = self.pulls @ (weights @ self.slopes) + scatter * weights * self.scatter
        return added

    def total(self, weights: Vector, people: Indices | None = None) -> Statistic:
        """Sum some weights over the rows whose label is 1."""
        return Statistic.sum_of(weights * self.ones, people) + Statistic(0.0, self.influence(weights))

    def rounded(self, groups: Groups) -> Vector:
        """Make each estimate 0 or 1, so that any run of a group's scores has as many 1s as expected."""
        rows, labels = np.flatnonzero(self.estimated), self.values.copy()
        members = groups.membership[rows] > groups.sample_weights[rows, None] / 2
        rows = rows[np.lexsort([labels[rows], *members.T])]
        labels[rows] = np.diff(labels[rows].cumsum().round(), prepend=0)
        return labels


def _is_binary(labels: Vector) -> bool:
    known = labels[~np.isnan(labels)]
    return bool(len(known) and np.isin(known, (0, 1)).all())


def fill_labels(
    labels: Vector, scores: Vector, weights: Vector, others: Sequence[Vector] = ()
) -> FilledLabels:
    """Give each row's known or estimated outcome. ``scores`` are the original model's.

    ``others`` are rival scores. One joins the regression if the known rows clearly show that it knows more,
    so that a better model is not judged by a worse one's opinion. Only yes-or-no outcomes are estimated.
    """
    counted = (weights > 0) & ~np.isnan(scores)
    missing, known = counted & np.isnan(labels), counted & ~np.isnan(labels)
    nobody, count = np.zeros(len(labels), bool), int(missing.sum())
    if not (count and known.any()):
        return FilledLabels(labels, nobody)
    if not any(_depends_on(each[counted], missing[counted]) for each in (scores, *others)):
        return FilledLabels(labels, nobody, UnknownOutcomes(count, "left out"))
    ones = labels[known].sum()
    are_decisions = len(np.unique(scores[known])) < 3  # Those say nothing of how outcomes follow a score.
    if not _is_binary(labels) or min(ones, known.sum() - ones) < FEWEST_OF_EACH or are_decisions:
        return FilledLabels(labels, nobody, UnknownOutcomes(count, "withheld"))

    weights = np.where(known, weights, 0) / weights[known].mean()
    design = np.column_stack([np.ones(len(labels)), _log_odds(scores, known)])
    chances, deviance = _regress(design, labels, weights)
    for rival in others:
        wider = np.column_stack([design, _log_odds(rival, known)])
        better, less = _regress(wider, labels, weights)
        if deviance - less > _CLEAR**2 * np.mean(weights[known] ** 2):
            design, chances, deviance = wider, better, less
    variances = chances * (1 - chances)
    if np.abs(chances - labels)[known].max() < 0.5:  # The score divides the outcomes, so no slope is best.
        return FilledLabels(labels, nobody, UnknownOutcomes(count, "withheld"))
    information = (design.T * weights * variances) @ design
    # Signs that alternate along the scores add the scatter's variance, and cancel against all else.
    signs = np.zeros(len(labels))
    signs[np.flatnonzero(missing)[np.argsort(chances[missing])]] = np.resize([1, -1], count)
    return FilledLabels(
        values=np.where(missing, chances, labels),
        estimated=missing,
        unknown=UnknownOutcomes(count, "estimated"),
        slopes=design * (missing * variances)[:, None],
        pulls=(design * (weights * np.nan_to_num(labels - chances))[:, None]) @ np.linalg.pinv(information),
        scatter=signs * np.sqrt(variances),
    )


def _depends_on(scores: Vector, missing: Mask) -> bool:
    places = np.unique(scores, return_inverse=True)[1]
    return rank_apart(*(weighted_counts(places, rows.astype(float), 0) for rows in (missing, ~missing)))


def rank_apart(first: Vector, second: Vector) -> bool:
    """Test whether two sets of rows, counted on the same ascending scores, differ as Mann and Whitney do."""
    ranks = mid_ranks(first + second) - 0.5
    variance = np.average(ranks**2, weights=first + second) * (1 / first.sum() + 1 / second.sum())
    gap = np.average(ranks, weights=first) - np.average(ranks, weights=second)
    return bool(abs(gap) > _CLEAR * np.sqrt(variance) + 1e-12)


def _log_odds(scores: Vector, known: Mask) -> Vector:
    """Standardise a probability's log odds. Any other score is taken to be linear in them, as points are."""
    if np.nanmin(scores) >= 0 and np.nanmax(scores) <= 1:
        scores = logit(scores.clip(_SUREST, 1 - _SUREST))
    return np.asarray(np.nan_to_num((scores - scores[known].mean()) / (scores[known].std() or 1)))


def _regress(design: Matrix, labels: Vector, weights: Vector) -> tuple[Vector, float]:
    """Give every row's chance of a 1, and the deviance of the rows that have a weight."""
    from sklearn.linear_model import LogisticRegression  # An audit of scores otherwise does without.

    used = weights > 0
    fitted = LogisticRegression(C=1e6, fit_intercept=False, tol=1e-9, max_iter=1000)
    chances = fitted.fit(design[used], labels[used], weights[used]).predict_proba(design)[:, 1]
    return chances, float(2 * weights[used] @ row_losses(chances[used], labels[used], probabilities=True))
