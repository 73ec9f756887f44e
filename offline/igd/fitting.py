"""The first half of Algorithm 1: bias scores, the threshold τ on them, and a detector for each group."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, Literal

import msgspec
import numpy as np

from evenscore.core.arrays import Mask, Matrix, Vector
from evenscore.core.data.groups import Groups
from evenscore.core.data.schema import Feature, Rows, favorable_sign
from evenscore.core.errors import InputError
from evenscore.core.igd.classifier import (
    SCORE,
    Indicators,
    Inputs,
    LinearClassifier,
    Ramp,
    StoredClassifier,
    load_classifier,
    prepare_classifier,
)
from evenscore.core.igd.detector import Detector, Rule
from evenscore.core.metrics.decisions import decide
from evenscore.core.models.model_files import to_skops
from evenscore.core.policy.scorer import Scorer
from evenscore.offline.igd.planning import GroupPair, group_pairs, plan_flip, plan_transport

_MOST_ROWS = 50_000
_TRAINING_ROWS = 8_000
_BLEND = 0.3
_ROUNDS = 4
_SHARE_OF_CEILING = 0.95
# These bound what a detector costs to fit and to run, however wide the model is.
_MOST_FEATURES = 16
_MOST_CATEGORIES = 100
_RAMPS_PER_FEATURE = 8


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
        if self.classifier is not None:
            store_classifier(self.classifier)


def fit_igd(
    scorer: Scorer,
    rows: Rows,
    groups: Groups,
    options: IgdOptions,
    *,
    drivers: Sequence[int] | None = None,
    judged_on: int | None = None,
    seed: int = 0,
) -> Detector | None:
    """Fit IGD on top of a scorer, at its threshold. It needs no labels.

    The aim is two standard errors above the target, so that the target holds on other rows too.
    ``judged_on`` is how many those will be, if they are fewer than these. Every override costs accuracy, so
    this margin stops at parity, and two standard errors below the ceiling.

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
    scores = scorer.mitigated(rows)
    fitters = [
        _RuleFitter(scorer, rows, scores, pair, drivers, seed)
        for pair in group_pairs(groups)
        if pair.has_enough_rows
    ]
    errors = 2 * max(len(rows) / (judged_on or len(rows)), 1) ** 0.5
    # A classifier misses some rows, and one attribute's rule moves another's ratio: so measure, and go on.
    for _ in range(_ROUNDS):
        for fitter in fitters:
            helped = np.zeros(len(rows), dtype=np.bool_)
            for other in fitters:
                if other.pair.attribute != fitter.pair.attribute:
                    members = other.pair.group_weights > groups.sample_weights / 2
                    helped |= members & other.fired & other.deserved
            fitter.improve(helped, options, errors)
    detector = Detector(options.mode, options.target, tuple(fitter.rule for fitter in fitters))
    detector.warn()
    return detector


def bias_scores(scorer: Scorer, scores: Vector, counterfactual_scores: Vector) -> Vector:
    """Return how much better each row would have scored in the reference group.

    Single precision keeps τ from splitting rows whose gaps differ only by rounding, as a linear model's do.
    """
    gaps = favorable_sign(scorer.favorable) * (counterfactual_scores - scores)
    return gaps.astype(np.float32).astype(np.float64)


def choose_tau(bias: Vector, gains: Vector, needed: float) -> float | None:
    """Return the highest τ at which the rows with ``bias > τ`` gain what is needed.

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
    aim = needed if needed <= most else _SHARE_OF_CEILING * most
    return float(np.nextafter(-levels[np.argmax(gained >= aim)], -np.inf))


class _RuleFitter:
    """One group's rule while it is fitted. Its arrays have an entry for every row, in the group or not."""

    def __init__(
        self,
        scorer: Scorer,
        rows: Rows,
        scores: Vector,
        pair: GroupPair,
        drivers: Sequence[int] | None,
        seed: int,
    ) -> None:
        assert scorer.threshold is not None
        self.scorer, self.rows, self.scores, self.pair, self.seed = scorer, rows, scores, pair, seed
        flip = plan_flip(scorer.model.features, pair)
        counterfactual = flip or plan_transport(scorer.model.features, rows.values, scores, pair, drivers)
        self.rule = Rule(pair.attribute, pair.group, counterfactual)
        members, moved = pair.group_weights > 0, scores.copy()
        moved[members] = self._score(counterfactual(rows.values[members], scores[members]))
        self.bias = bias_scores(scorer, scores, moved)
        self.approved = decide(scores, scorer.threshold, scorer.favorable)
        self.deserved = decide(moved, scorer.threshold, scorer.favorable)
        self.fired = np.zeros(len(rows), dtype=np.bool_)
        self.asked = 0.0

    def improve(self, helped: Mask, options: IgdOptions, errors: float) -> None:
        """Lower τ by what the ratio still lacks, given the rows that other attributes' rules approve."""
        weights = self.pair.group_weights / self.pair.group_weights.sum()
        reference_rate = np.average(self.approved | helped, weights=self.pair.reference_weights)
        if not reference_rate:
            return
        ratio = weights @ (np.where(self.fired, self.deserved, self.approved) | helped) / reference_rate
        ceiling = weights @ (self.approved | self.deserved | helped) / reference_rate
        noise = errors * self.pair.impact_error(options.target, reference_rate)
        spare = max(min(noise, ceiling - noise - options.target, 1 - options.target), 0.0)
        if ratio >= options.target + (spare / 2 if self.asked else 0):
            return
        self.asked += options.target + spare - ratio
        gains = weights * (1.0 * self.deserved - self.approved) / reference_rate
        tau = choose_tau(self.bias, gains, self.asked)
        if tau is not None and (self.rule.tau is None or tau < self.rule.tau):
            self._learn(tau, options)

    def _learn(self, tau: float, options: IgdOptions) -> None:
        values, scores, bias = self._training_rows
        if (bias > tau).any():
            features, kind = self.scorer.model.features, options.classifier
            learnt = learn_classifier(features, values, scores, bias > tau, classifier=kind, seed=self.seed)
            self.rule = msgspec.structs.replace(self.rule, tau=tau, classifier=learnt)
            self.fired = fire_mask(learnt, self.rows.values, self.scores)

    @cached_property
    def _training_rows(self) -> tuple[Matrix, Vector, Vector]:
        """Draw the rows that the classifier learns from, with their scores and bias scores.

        The model itself says which rows are biased, so a small group can be made up with blends of its rows.
        """
        random = np.random.default_rng(self.seed)
        shares = self.pair.group_weights / self.pair.group_weights.sum()
        size = min(int(np.count_nonzero(shares)), _TRAINING_ROWS)
        real = random.choice(len(shares), size, replace=False, p=shares)
        first, second = self.rows.values[random.choice(len(shares), (2, _TRAINING_ROWS - size), p=shares)]
        blends = np.where(random.random(first.shape) < _BLEND, second, first)
        values = np.concatenate([self.rows.values[real], blends])
        scores = self._score(values)
        moved = self._score(self.rule.counterfactual(values, scores))
        return values, scores, bias_scores(self.scorer, scores, moved)

    def _score(self, values: Matrix) -> Vector:
        return self.scorer.mitigated(Rows(values, self.rows.unseen))


def learn_classifier(
    features: Sequence[Feature],
    values: Matrix,
    scores: Vector,
    biased: Mask,
    *,
    classifier: Any = None,
    seed: int = 0,
) -> LinearClassifier | StoredClassifier:
    """Fit logistic regression, or a copy of the given classifier, with both classes weighted equally."""
    if biased.all():
        return LinearClassifier(Inputs(), weights=(), intercept=1.0)
    inputs = _choose_inputs(features, values, scores, biased)
    design, weights = inputs(values, scores), (len(biased) / (2 * np.bincount(biased)))[biased.astype(int)]

    from sklearn.base import clone
    from sklearn.linear_model import LogisticRegression
    from sklearn.utils.validation import has_fit_parameter

    if classifier is None:
        fitted = LogisticRegression(solver="newton-cholesky").fit(design, biased, weights)
        return LinearClassifier(inputs, tuple(fitted.coef_[0].tolist()), float(fitted.intercept_[0]))

    estimator = clone(classifier)
    for name, value in estimator.get_params().items():
        if name.endswith("random_state") and value is None:
            estimator.set_params(**{name: seed})
    weighted = has_fit_parameter(estimator, "sample_weight")
    estimator.fit(design, biased, **({"sample_weight": weights} if weighted else {}))
    return StoredClassifier(inputs, store_classifier(estimator))


def store_classifier(classifier: Any) -> bytes:
    """Write a classifier in the skops format, and refuse now what a server would refuse later."""
    from sklearn.base import is_classifier

    if isinstance(classifier, type) or not (
        hasattr(classifier, "__sklearn_tags__") and is_classifier(classifier)
    ):
        raise InputError(f"detector is {classifier!r}. Give a classifier, such as RandomForestClassifier().")
    content = to_skops(classifier)
    load_classifier(content)
    return content


def fire_mask(classifier: LinearClassifier | StoredClassifier | None, values: Matrix, scores: Vector) -> Mask:
    """Say at which rows a rule's classifier fires, whatever their group."""
    fired = np.zeros(len(values), dtype=np.bool_)
    if classifier:
        fired[prepare_classifier(classifier)(values, scores)] = True
    return fired


def _choose_inputs(features: Sequence[Feature], values: Matrix, scores: Vector, biased: Mask) -> Inputs:
    """Describe rows by their score, and by the features that best tell the biased rows from the others."""

    def separation(inputs: Inputs) -> float:
        design = inputs(values, scores)
        return float(np.abs(design[biased].mean(axis=0) - design[~biased].mean(axis=0)).max())

    described = (_describe(feature, column, values[:, column]) for column, feature in enumerate(features))
    usable = [inputs for inputs in described if inputs.ramps or inputs.indicators]
    kept = [_describe_score(scores, biased), *sorted(usable, key=separation)[-_MOST_FEATURES:]]
    return Inputs(
        tuple(ramp for inputs in kept for ramp in inputs.ramps),
        tuple(each for inputs in kept for each in inputs.indicators),
    )


def _describe_score(scores: Vector, biased: Mask) -> Inputs:
    """Put ramps across the scores of the biased rows, and a short one on each side of them.

    The bias score is a bump around the threshold, which no straight line through the features can draw.
    Ramps on the served score can, and that score is known already.
    """
    inner = np.quantile(scores[biased], np.linspace(0, 1, 5))
    edge = (inner[-1] - inner[0]) / 4
    return _ramps(SCORE, np.r_[scores.min(), inner[0] - edge, inner, inner[-1] + edge, scores.max()])


def _describe(feature: Feature, column: int, values: Vector) -> Inputs:
    present = values[np.isfinite(values)]
    if feature.categories is None and len(present):
        # Damped counts keep one common value, such as zero, from taking all the knots.
        levels, counts = np.unique(present, return_counts=True)
        mass = np.cumsum(np.sqrt(counts))
        shares = np.linspace(0.001, 0.999, _RAMPS_PER_FEATURE + 1)
        return _ramps(column, levels[mass.searchsorted(shares * mass[-1])])
    if feature.categories and len(feature.categories) <= _MOST_CATEGORIES:
        return Inputs(indicators=(Indicators(column, len(feature.categories)),))
    return Inputs()


def _ramps(column: int, knots: Vector) -> Inputs:
    return Inputs(tuple(Ramp(column, low, high) for low, high in pairwise(np.unique(knots).tolist())))
