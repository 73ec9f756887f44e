"""Choosing one candidate from a search, by the target that the user declared."""

from collections import Counter
from collections.abc import Sequence

from msgspec import Struct

from evenscore.offline.search.frontier import Candidate, Frontier, Outcome
from evenscore.offline.search.target import CALIBRATION, HARM, MARGIN, PROXIES, SHARE, SIZES, Limit, Target

LITTLE = 0.1
"""A correction that closes less than this share of a gap gains little."""

_MOST_MARGIN = 0.5  # As a share of a limit on W1. Few rows would otherwise ask for all of it to go.
_NO_ALTERNATIVE = "No fairer alternative found, so the model is unchanged"
_REMEDIES = {
    CALIBRATION: "Try a milder target, with --calibration auto or spline.",
    HARM: "Closing one gap widens another, so try a milder target.",
    PROXIES: "Try a milder target, or lift that guard with --amplify-proxies.",
    SHARE: "Tied scores cause that. Leave out any --calibration quantile, or try another cut-off.",
    SIZES: "Try a milder target, or allow more with --bounds.",
}


class Selection(Struct, frozen=True):
    """The chosen candidate's place in the frontier, whether it meets the target, and a sentence on why."""

    target: Target
    index: int
    met: bool
    statement: str


def choose(frontier: Frontier, target: Target) -> Selection:
    """Pick the best candidate that passes the checks and meets the target, or else the closest one."""
    if target.limits_only_cost and frontier.within_noise:
        return Selection(target, 0, True, f"{_NO_ALTERNATIVE}: sampling noise alone could explain its bias.")
    if target.limits_bias and not _shortfall(frontier.original.outcome):
        return Selection(target, 0, True, "The model meets the target as it is, so it is unchanged.")

    # Where an impact ratio must hold at several cut-offs, the best candidate need not be efficient at one.
    passing = [each for each in frontier.candidates if not each.outcome.failed]
    chosen = _best(frontier, passing if target.min_impact_ratio is not None else frontier.efficient(), target)
    index, met = frontier.candidates.index(chosen), _meets(chosen.outcome)
    obstacle = _obstacle(frontier, target)
    worst = max(chosen.outcome.fairness_limits, key=_miss, default=None)
    if worst and not met:
        which = "" if index else ", which is the original model"
        statement = (
            f"The target was not met: {target.describe()}. In the closest candidate{which}, "
            f"{worst.name!r} has {worst.corrected:.3g} ({worst.measure})."
        )
        if worst.excess <= 0:
            statement += " The rows are too few to be sure that new ones would reach the target too."
        statement += obstacle
    elif obstacle and index == 0 and not target.limits_bias:
        return Selection(target, 0, False, f"The target was not met: {target.describe()}.{obstacle}")
    elif index == 0 and target.limits_bias:
        statement = "The model meets the target as it is, so it is unchanged."
    elif index == 0:
        statement = f"{_NO_ALTERNATIVE}. The target was {target.describe()}."
    else:
        statement = f"Selected {target.describe()}."
    if met and any(each.excess + MARGIN * each.error > 1e-12 for each in chosen.outcome.fairness_limits):
        statement += " The rows are too few to be sure that the target holds on new ones."
    return Selection(target, index, met, statement)


def give_up(frontier: Frontier, target: Target, tries: int) -> Selection:
    """Keep the original, since one candidate after another fails the checks that probe the model."""
    statement = f"The target was not met: {target.describe()}. The {tries} best candidates fail a check"
    return Selection(target, 0, False, f"{statement}, {_commonest_failure(frontier)}")


def is_beyond(outcome: Outcome, target: Target) -> bool:
    """Say whether a stronger correction than this one would be of no use for a target."""
    is_enough = target.limits_bias and not outcome.failed and not _shortfall(outcome)
    return is_enough or not _is_affordable(outcome)


def _obstacle(frontier: Frontier, target: Target) -> str:
    """Name the check that rules out the candidates that would have met the target, if one does."""
    best = _best(frontier, frontier.candidates, target).outcome
    if not (best.failed and _meets(best)):
        return ""
    return f" The candidates that meet it fail a check, {_commonest_failure(frontier)}"


def _commonest_failure(frontier: Frontier) -> str:
    failures = Counter(name for each in frontier.candidates for name in each.outcome.failed)
    check = failures.most_common(1)[0][0]
    return f"most often {check.lower()!r}. {_REMEDIES.get(check, 'Fit again, with a milder target.')}"


def _best(frontier: Frontier, candidates: Sequence[Candidate], target: Target) -> Candidate:
    def rank(candidate: Candidate) -> tuple[float, ...]:
        outcome = candidate.outcome
        if target.omega is not None:
            return outcome.loss + target.omega * outcome.bias, outcome.bias
        if target.limits_only_cost:
            return frontier.unfairness(outcome), frontier.cost(outcome)
        return not _meets(outcome), _shortfall(outcome), frontier.cost(outcome)

    def is_futile(outcome: Outcome) -> bool:
        """A slight gain elsewhere does not make up for a lower ratio at the leading cut-off."""
        was = frontier.original.outcome
        return outcome.gap > (1 - LITTLE) * was.gap and outcome.impact_ratio < was.impact_ratio < 1

    usable = [
        each
        for each in candidates
        if _is_affordable(each.outcome) and not (target.limits_only_cost and is_futile(each.outcome))
    ]
    return min([frontier.original, *usable], key=rank)


def _is_affordable(outcome: Outcome) -> bool:
    """The expected cost needs the margin for noise. The labels, which are far noisier, need only agree."""
    return all(
        each.excess + MARGIN * each.error * (each.kind == "expected cost") <= 0
        for each in outcome.cost_limits
    )


def _meets(outcome: Outcome) -> bool:
    """A floor on the impact ratio, which is often a legal one, is met only with the margin for noise."""
    return all(
        (_miss(each) if each.kind == "floor" else each.excess) <= 1e-12 for each in outcome.fairness_limits
    )


def _shortfall(outcome: Outcome) -> float:
    worst = max(map(_miss, outcome.fairness_limits), default=0.0)
    return worst if worst > 1e-12 else 0.0


def _miss(limit: Limit) -> float:
    """Say by how much a limit is missed, with the margin for noise."""
    margin = MARGIN * limit.error
    return limit.excess + (margin if limit.kind == "floor" else min(margin, _MOST_MARGIN * limit.bound))
