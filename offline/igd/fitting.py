"""The first half of Algorithm 1: bias scores, the threshold τ on them, and a detector for each group."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from evenscore.core.arrays import Mask, Matrix, Vector
from evenscore.core.counterfactuals import Counterfactual
from evenscore.core.detector import Detector, Rule
from evenscore.core.errors import InputError
from evenscore.core.groups import Groups
from evenscore.core.schema import Rows, favorable_sign
from evenscore.core.scorer import Scorer, decide
from evenscore.core.uncertainty import effective_size
from evenscore.offline.igd.planning import Contrast, contrasts, plan_flip, plan_transport

_MOST_ROWS = 50_000
_LESSONS = 4_000
_SHARE_OF_CEILING = 0.95


@dataclass(frozen=True, kw_only=True)
class IgdOptions:
    """``target`` is the paper's 1 − ε. ``classifier`` is an unfitted scikit-learn classifier, or None."""

    mode: Literal["off", "audit", "enforce"] = "audit"
    target: float = 0.8
    classifier: Any = None

    def __post_init__(self) -> None:
        if self.mode not in ("off", "audit", "enforce"):
            raise InputError(f"--igd is {self.mode!r}. Choose off, audit or enforce.")
        if not 0 < self.target < 1:
            raise InputError(f"--impact-target is {self.target}. Give a ratio between 0 and 1, such as 0.8.")
        methods = ("fit", "predict", "get_params")
        if self.classifier is not None and (
            isinstance(self.classifier, type) or not all(hasattr(self.classifier, name) for name in methods)
        ):
            raise InputError(
                f"detector is {self.classifier!r}. Give a scikit-learn classifier, such as "
                "RandomForestClassifier()."
            )


def fit_igd(
    scorer: Scorer,
    rows: Rows,
    groups: Groups,
    options: IgdOptions,
    *,
    drivers: Sequence[int] | None = None,
    seed: int = 0,
) -> Detector | None:
    """Fit IGD on top of a scorer, at its threshold. It needs no labels.

    There is no detector when IGD is off, or when the scorer makes no decisions to audit.
    """
    if options.mode == "enforce" and scorer.threshold is None:
        raise InputError("--igd enforce changes decisions, so it needs --threshold or --approval-rate.")
    if options.mode == "off" or scorer.threshold is None:
        return None
    random = np.random.default_rng(seed)
    if len(rows) > _MOST_ROWS:
        sample = random.choice(len(rows), _MOST_ROWS, replace=False)
        rows, groups = rows.take(sample), groups.take(sample)
    fitter = _Fitter(scorer, scorer.threshold, rows, scorer.mitigated(rows), options, drivers, seed)
    rules = tuple(fitter.rule(contrast) for contrast in contrasts(groups) if contrast.has_enough_rows)
    detector = Detector(options.mode, options.target, rules)
    detector.warn()
    return detector


def bias_scores(scorer: Scorer, scores: Vector, counterfactual_scores: Vector) -> Vector:
    """Return how much better each row would have scored in the reference group."""
    return favorable_sign(scorer.favorable) * (counterfactual_scores - scores)


def choose_tau(bias: Vector, gains: Vector, needed: float, *, spare: float = 0.0) -> float | None:
    """Return the highest τ at which the rows with ``bias > τ`` gain what is needed, and ``spare`` beyond it.

    ``gains`` is what each row's counterfactual decision would add to the disparate impact ratio. Where the
    sum is out of reach, most of what is within reach will do: the last few gains come from rows that sit
    on the threshold with next to no bias, and a τ low enough for them would flag almost everyone.
    Returns None when nothing is needed, or nothing can be gained.
    """
    levels, level_of_row = np.unique(-bias[bias > 0], return_inverse=True)
    gained = np.cumsum(np.bincount(level_of_row, gains[bias > 0]))
    most = gained.max(initial=0.0)
    if needed <= 0 or most <= 0:
        return None
    aim = max(min(needed + spare, _SHARE_OF_CEILING * most), needed if needed <= most else 0.0)
    return float(np.nextafter(-levels[np.argmax(gained >= aim)], -np.inf))


@dataclass(frozen=True)
class _Fitter:
    scorer: Scorer
    threshold: float
    rows: Rows
    scores: Vector
    options: IgdOptions
    drivers: Sequence[int] | None
    seed: int

    def rule(self, contrast: Contrast) -> Rule:
        from evenscore.offline.igd.learning import learn_classifier

        features = self.scorer.model.features
        counterfactual = plan_flip(features, contrast) or plan_transport(
            features, self.rows.values, self.scores, contrast, self.drivers
        )
        tau = self._tau(contrast, counterfactual)
        if tau is not None:
            values = self._lessons(contrast)
            scores = self._score(values)
            biased = bias_scores(self.scorer, scores, self._score(counterfactual(values, scores))) > tau
            if biased.any() and not biased.all():
                classifier = learn_classifier(
                    features, values, scores, biased, classifier=self.options.classifier, seed=self.seed
                )
                return Rule(contrast.attribute, contrast.group, counterfactual, tau, classifier)
        return Rule(contrast.attribute, contrast.group, counterfactual)

    def _tau(self, contrast: Contrast, counterfactual: Counterfactual) -> float | None:
        """Aim two standard errors above the target, short of parity, so that it holds on new rows too."""
        approved = self._decide(self.scores)
        both = (contrast.group_weights, contrast.reference_weights)
        rate, reference_rate = (float(np.average(approved, weights=weights)) for weights in both)
        target = self.options.target
        if rate >= target * reference_rate:
            return None
        variance = sum(
            (1 - share) / (share * effective_size(weights.sum(), weights @ weights))
            for share, weights in zip((target * reference_rate, reference_rate), both, strict=True)
        )
        members = contrast.group_weights > 0
        scores = self.scores[members]
        moved = self._score(counterfactual(self.rows.values[members], scores))
        shares = contrast.group_weights[members] / contrast.group_weights.sum()
        return choose_tau(
            bias_scores(self.scorer, scores, moved),
            shares * (1.0 * self._decide(moved) - approved[members]) / reference_rate,
            target - rate / reference_rate,
            spare=min(2 * target * variance**0.5, 1 - target),
        )

    def _lessons(self, contrast: Contrast) -> Matrix:
        """Draw the rows that the classifier learns from.

        The model itself says which rows are biased, so a small group can be made up with blends of its rows.
        """
        random = np.random.default_rng(self.seed)
        shares = contrast.group_weights / contrast.group_weights.sum()
        real = random.choice(len(shares), min(np.count_nonzero(shares), _LESSONS), replace=False, p=shares)
        first, second = self.rows.values[random.choice(len(shares), (2, _LESSONS - len(real)), p=shares)]
        return np.concatenate(
            [self.rows.values[real], np.where(random.random(first.shape) < 0.3, second, first)]
        )

    def _score(self, values: Matrix) -> Vector:
        return self.scorer.mitigated(Rows(values, self.rows.unseen))

    def _decide(self, scores: Vector) -> Mask:
        return decide(scores, self.threshold, self.scorer.favorable)
