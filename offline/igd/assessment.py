"""What a fitted detector does on rows that it has not seen, in figures and in a plain sentence."""

from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from typing import Literal, NamedTuple, TypeAlias

import msgspec
import numpy as np
from msgspec import Struct

from evenscore.core.arrays import Mask, Matrix, Vector
from evenscore.core.data.groups import Groups
from evenscore.core.data.schema import Rows
from evenscore.core.igd.detector import Detector, Rule
from evenscore.core.metrics.decisions import favorable_label
from evenscore.core.policy.scorer import Scorer
from evenscore.offline.igd.fitting import bias_scores, fire_mask
from evenscore.offline.igd.planning import GroupPair, group_pairs
from evenscore.offline.measure.results import Compared

Status: TypeAlias = Literal["already met", "met", "missed", "out of reach", "insufficient data"]


class IgdOutcome(Compared, frozen=True, kw_only=True):
    """IGD for one group. "After" is what ``enforce`` does, or in ``audit`` mode would do.

    Individual bias and the rates are shares of the group's rows. ``impact_ceiling`` is the disparate impact
    ratio if every row were approved that its counterfactual approves. ``detector_accuracy`` is balanced.
    """

    rows: int
    status: Status = "insufficient data"
    statement: str
    counterfactual: str | None = None
    moved: tuple[str, ...] = ()
    tau: float | None = None
    impact_before: float | None = None
    impact_after: float | None = None
    impact_ceiling: float | None = None
    individual_bias_before: float | None = None
    individual_bias_after: float | None = None
    mean_bias_score: float | None = None
    flag_rate: float | None = None
    override_rate: float | None = None
    withdrawal_rate: float | None = None
    detector_accuracy: float | None = None


class IgdSummary(Struct, frozen=True):
    """Every group's outcome. The balanced accuracy of the decisions needs labels."""

    mode: Literal["audit", "enforce"]
    target: float
    outcomes: tuple[IgdOutcome, ...]
    balanced_accuracy_before: float | None = None
    balanced_accuracy_after: float | None = None

    @property
    def target_met(self) -> bool:
        """Whether the target holds for every group that could be measured, and there is one."""
        statuses = {outcome.status for outcome in self.outcomes} - {"insufficient data"}
        return bool(statuses) and statuses <= {"already met", "met"}

    @property
    def failed(self) -> bool:
        """Whether the user asked for the target to be enforced, and it was not met."""
        return self.mode == "enforce" and not self.target_met


def assess_igd(scorer: Scorer, rows: Rows, groups: Groups, *, labels: Vector | None = None) -> IgdSummary:
    """Run a scorer's detector on held-out rows, as a server in ``enforce`` mode would."""
    detector = scorer.detector
    assert isinstance(detector, Detector)
    enforcing = replace(scorer, detector=msgspec.structs.replace(detector, mode="enforce"))
    trial = _Trial(enforcing, rows, _likeliest_groups(groups))
    rules = {(rule.attribute.name, rule.group): rule for rule in detector.rules}
    outcomes = tuple(
        _outcome(trial, pair, rules.get((pair.attribute.name, pair.group)), detector)
        for pair in group_pairs(groups)
    )
    accuracies = []
    if labels is not None and scorer.model.link == "logit":
        labelled = ~np.isnan(labels)
        deserving = labels[labelled] == favorable_label(scorer.favorable)
        served, weights = trial.serve(labelled), groups.sample_weights[labelled]
        accuracies = [balanced_accuracy(deserving, each, weights) for each in (served.before, served.after)]
    return IgdSummary(detector.mode, detector.target, outcomes, *accuracies)


def balanced_accuracy(truth: Mask, answers: Mask, weights: Vector) -> float | None:
    """Average the two classes' recalls. There is no such figure unless both classes occur."""
    if not (weights[truth].any() and weights[~truth].any()):
        return None
    return (_mean(answers[truth], weights[truth]) + _mean(~answers[~truth], weights[~truth])) / 2


class _Served(NamedTuple):
    scores: Vector
    before: Mask
    after: Mask


@dataclass(frozen=True)
class _Trial:
    scorer: Scorer
    rows: Rows
    groups: dict[str, list[str | None]]

    def serve(self, which: Mask, said: dict[str, str] | None = None, values: Matrix | None = None) -> _Served:
        """Score some of the rows, perhaps with other values, or said to be in other groups."""
        groups = {name: list(compress(column, which)) for name, column in self.groups.items()}
        groups |= {name: [value] * int(which.sum()) for name, value in (said or {}).items()}
        rows = self.rows.take(which) if values is None else Rows(values, self.rows.unseen)
        scores = self.scorer.score(rows, groups)
        assert scores.decision_before is not None
        assert scores.decision is not None
        return _Served(scores.score, scores.decision_before, scores.decision)


def _likeliest_groups(groups: Groups) -> dict[str, list[str | None]]:
    """Say what each row's request would give as its groups."""
    weights: dict[str, dict[str | None, Vector]] = {}
    for pair in group_pairs(groups):
        by_value = weights.setdefault(pair.attribute.name, {None: np.zeros(len(groups.membership))})
        by_value[pair.attribute.reference] = pair.reference_weights
        by_value[pair.group] = pair.group_weights
    return {
        name: np.array(list(by_value))[np.argmax(list(by_value.values()), axis=0)].tolist()
        for name, by_value in weights.items()
    }


def _outcome(trial: _Trial, pair: GroupPair, rule: Rule | None, detector: Detector) -> IgdOutcome:
    name, reference = pair.attribute.name, pair.attribute.reference
    members, others = pair.group_weights > 0, pair.reference_weights > 0
    outcome = partial(
        IgdOutcome, attribute=name, group=pair.group, reference=reference, rows=int(members.sum())
    )
    if rule is None or not pair.has_enough_rows:
        return outcome(statement=pair.state("insufficient data: one of the two groups has too few rows."))
    privileged = trial.serve(others, {name: reference})
    rate_before, rate_after = (
        _mean(each, pair.reference_weights[others]) for each in (privileged.before, privileged.after)
    )
    if not (rate_before and rate_after):
        return outcome(statement=pair.state("insufficient data: nobody in the reference group is approved."))

    values, weights = trial.rows.values[members], pair.group_weights[members]
    own = trial.serve(members, {name: pair.group})
    moved = trial.serve(members, {name: reference}, rule.counterfactual(values, own.scores))
    bias = bias_scores(trial.scorer, own.scores, moved.scores)
    fired = fire_mask(rule.classifier, values, own.scores)
    before, after = _mean(own.before, weights) / rate_before, _mean(own.after, weights) / rate_after
    ceiling = _mean(own.before | own.after | moved.before, weights) / rate_after
    error = pair.impact_error(after, rate_after)
    status, statement = _verdict(before, after, error, ceiling, detector, acts=rule.classifier is not None)
    return outcome(
        status=status,
        statement=pair.state(statement),
        counterfactual=rule.counterfactual.kind,
        moved=tuple(trial.scorer.model.features[column].name for column in rule.counterfactual.columns),
        tau=rule.tau,
        impact_before=before,
        impact_after=after,
        impact_ceiling=ceiling,
        individual_bias_before=_mean(own.before != moved.before, weights),
        individual_bias_after=_mean(own.after != moved.after, weights),
        mean_bias_score=_mean(bias, weights),
        flag_rate=_mean(fired, weights),
        override_rate=_mean(own.before != own.after, weights),
        withdrawal_rate=_mean(own.before & ~own.after, weights),
        detector_accuracy=None if rule.tau is None else balanced_accuracy(bias > rule.tau, fired, weights),
    )


def _verdict(
    before: float, after: float, error: float, ceiling: float, detector: Detector, *, acts: bool
) -> tuple[Status, str]:
    low, high = detector.target, 1 / detector.target
    verb = "takes" if detector.mode == "enforce" else "would take"
    change = f"enforcing IGD {verb} the disparate impact ratio from {before:.3f} to {after:.3f}"
    if not acts and before == after:
        change = f"IGD flags no one, and the disparate impact ratio is {before:.3f}"
    change += f" (standard error {error:.3f}, ceiling {ceiling:.3f})"
    if low <= after <= high and low <= before <= high:
        return "already met", f"the target of {low:g} is already met; {change}."
    if low <= after <= high:
        return "met", f"{change}, which meets the target of {low:g}."
    if min(before, after) > high:
        return "out of reach", f"this group is the favoured one, and IGD only raises a group; {change}."
    if ceiling < low:
        return "out of reach", f"the target of {low:g} is out of reach; {change}."
    return "missed", f"the range of {low:g} to {high:.3g} is missed on the held-out rows; {change}."


def _mean(values: Mask | Vector, weights: Vector) -> float:
    return float(np.average(values, weights=weights))
