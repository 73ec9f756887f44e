"""Choosing one candidate from a search, by the target that the user declared."""

import math
from collections.abc import Iterator, Sequence

from msgspec import Struct
from msgspec.structs import force_setattr, replace

from evenscore.core.errors import InputError
from evenscore.offline.search.frontier import BIAS_MARGIN, IMPACT_MARGIN, Candidate, Frontier, Outcome

USUAL_LOSS_INCREASE = 0.05
_RANGES = {
    "bias_cut": (1, "0.5 to remove half of the bias"),
    "max_bias": (math.inf, "0.05"),
    "min_impact_ratio": (1, "0.8"),
    "max_loss_increase": (math.inf, "0.05 for 5% of the original's loss"),
    "omega": (math.inf, "0.5"),
}
_MOST_MARGIN = 0.5  # As a share of a limit on bias. Few rows would otherwise ask for all of it to go.
_LEAST_IMPACT_MARGIN = 1.28  # Standard errors: the true ratio is then above the floor 9 times in 10.
_CHEAP = 0.15  # As a share of the rise in loss, which grows about as the square of the bias removed.
_NO_ALTERNATIVE = "No fairer alternative found, so the model is unchanged"


class Target(Struct, frozen=True, kw_only=True):
    """What to select. Limits combine: a candidate must keep to all that are given.

    With a limit on bias or impact, the least loss wins. With ``max_loss_increase`` alone, a share of the
    original's loss, the least bias wins. ``omega`` stands alone, and takes the least ``loss + ω · bias``.
    """

    bias_cut: float | None = None
    max_bias: float | None = None
    min_impact_ratio: float | None = None
    max_loss_increase: float | None = None
    omega: float | None = None

    def __post_init__(self) -> None:
        for name, (most, example) in _RANGES.items():
            if (value := getattr(self, name)) is None:
                continue
            if not (0 <= value <= most and math.isfinite(value)):
                option, allowed = name.replace("_", "-"), "from 0 to 1" if most == 1 else "of 0 or more"
                raise InputError(f"--{option} is {value:g}. Give a number {allowed}, such as {example}.")
            force_setattr(self, name, float(value))  # NumPy's numbers cannot be stored as JSON.
        if self.omega is not None and (self.limits_bias or self.max_loss_increase is not None):
            raise InputError("--omega chooses by itself. Leave out either it or the other targets.")

    @property
    def limits_bias(self) -> bool:
        return (self.bias_cut, self.max_bias, self.min_impact_ratio) != (None, None, None)

    @property
    def loss_limit(self) -> float | None:
        return USUAL_LOSS_INCREASE if self == Target() else self.max_loss_increase

    def describe(self) -> str:
        if self.omega is not None:
            return f"the least loss + {self.omega:g} × W1"
        limits = [
            template.format(value * scale)
            for template, value, scale in [
                ("at least {:g}% of W1 removed", self.bias_cut, 100),
                ("W1 of at most {:g}", self.max_bias, 1),
                ("an impact ratio of at least {:g}", self.min_impact_ratio, 1),
                ("loss within {:g}% of the original's", self.loss_limit, 100),
            ]
            if value is not None
        ]
        return f"the least {'loss' if self.limits_bias else 'bias'} with {' and '.join(limits)}"

    def bias_limit(self, original_bias: float) -> float:
        """Return the largest W1 that meets the target, which may be infinite."""
        after_cut = math.inf if self.bias_cut is None else (1 - self.bias_cut) * original_bias
        return after_cut if self.max_bias is None else min(after_cut, self.max_bias)

    def shortfall(self, outcome: Outcome, original: Outcome) -> float:
        """Return by how much an outcome misses the limits on bias and impact, or 0 if it keeps to them.

        A floor on the impact ratio counts as kept only when it is cleared by the least margin for noise.
        """
        misses = [0.0, (outcome.bias - self.bias_limit(original.bias)) / (original.bias or 1)]
        if self.min_impact_ratio is not None:
            ratio = outcome.decision_impact_ratio or 0
            if _is_matched(outcome):
                ratio = outcome.matched_impact_ratio or 0
                ratio -= (ratio - (outcome.matched_sure_ratio or 0)) * _LEAST_IMPACT_MARGIN / IMPACT_MARGIN
            misses.append(self.min_impact_ratio - ratio)
        return max(misses)

    def doubt(self, outcome: Outcome, original: Outcome, *, most: float = _MOST_MARGIN) -> float:
        """Return by how much a limit is passed, given the full margin: for W1, up to ``most`` of it."""
        if not outcome.bias_errors:
            return 0.0
        original_error = original.bias_errors[original.biases.index(original.bias)]
        # Each limit comes with the share of the original's bias, and so of its noise, that is in it.
        limits = [] if self.max_bias is None else [(self.max_bias, 0.0)]
        limits += [((1 - self.bias_cut) * original.bias, 1 - self.bias_cut)] if self.bias_cut else []
        doubts = [0.0]
        if self.min_impact_ratio is not None:
            doubts.append(self.min_impact_ratio - (outcome.matched_sure_ratio or 0))
        for bias, error, shared in zip(
            outcome.biases, outcome.bias_errors, outcome.bias_covariances, strict=True
        ):
            for limit, kept in limits:
                variance = error**2 - 2 * kept * shared + (kept * original_error) ** 2
                doubts.append(bias + min(BIAS_MARGIN * math.sqrt(max(variance, 0)), most * limit) - limit)
        return max(doubts)


class Selection(Struct, frozen=True):
    """The chosen candidate's place in the frontier, whether it meets the target, and a sentence on why.

    ``threshold`` is the one to serve. ``approval_rate`` is the share that it was chosen to approve, if it
    was. ``sure`` says that the limits on bias and impact are cleared with the full margin for sampling noise.
    """

    target: Target
    index: int
    met: bool
    statement: str
    threshold: float | None = None
    approval_rate: float | None = None
    sure: bool = False


def choose(frontier: Frontier, target: Target) -> Selection:
    """Pick the best candidate that meets the target on the selection rows, or else the closest one."""
    original = frontier.original.outcome
    if target == Target() and frontier.within_noise:
        statement = f"{_NO_ALTERNATIVE}: sampling noise alone could explain its bias."
        return Selection(target, 0, True, statement, original.threshold)

    as_it_is = (
        target.limits_bias and target.shortfall(original, original) == target.doubt(original, original) == 0
    )
    best = frontier.original if as_it_is else _best(_eligible(frontier, target), target, original)
    chosen = _calibrated_if_cheap(best, frontier, target)
    outcome, unchanged = chosen.outcome, chosen is frontier.original
    met = target.shortfall(outcome, original) == 0
    sure = (
        met
        and target.limits_bias
        and bool(outcome.bias_errors)
        and not target.doubt(outcome, original, most=1)
    )
    reached = f"{_reached(outcome, original, target)} on the selection rows"
    if not met:
        which = "the original model, unchanged" if unchanged else "the one in the bundle"
        statement = (
            f"The target was not met: {target.describe()}. The closest candidate is {which}, with {reached}."
        )
    elif unchanged and target.limits_bias:
        statement = "The model meets the target as it is, so it is unchanged."
    elif unchanged:
        statement = f"{_NO_ALTERNATIVE}. The target was {target.describe()}."
    else:
        among = "" if chosen is best else ", among the models that stay calibrated"
        statement = f"Selected {target.describe()}{among}: {reached}."

    threshold, rate = outcome.threshold, None
    if target.min_impact_ratio is not None and _is_matched(outcome) and not unchanged:
        threshold, rate = outcome.matched_threshold, original.approval_rate
        statement += f" Its threshold, {threshold:.4g}, approves {rate or 0:.1%}, as the original's does."
    statement = " ".join([statement, *_remarks(frontier, outcome, target, met=met, sure=sure)])
    return Selection(target, frontier.candidates.index(chosen), met, statement, threshold, rate, sure)


def _calibrated_if_cheap(best: Candidate, frontier: Frontier, target: Target) -> Candidate:
    """Return the best candidate that stays calibrated, if it does nearly as well as the best of all."""
    original, free = frontier.original.outcome, best.outcome
    if free.calibrated or target.omega is not None:
        return best
    those = replace(
        frontier, candidates=tuple(each for each in frontier.candidates if each.outcome.calibrated)
    )
    other = _best(_eligible(those, target), target, original)
    kept = other.outcome
    if target.limits_bias:
        meets = target.shortfall(kept, original) == 0 and target.doubt(kept, original) <= target.doubt(
            free, original
        )
        return other if meets and kept.departure <= (1 + _CHEAP) * free.departure else best
    return other if original.bias - kept.bias >= (1 - _CHEAP / 2) * (original.bias - free.bias) else best


def _is_matched(outcome: Outcome) -> bool:
    """Say whether impact is judged at the original share approved. Release 0.1.0 kept the threshold."""
    return outcome.matched_threshold is not None


def _eligible(frontier: Frontier, target: Target) -> list[Candidate]:
    """List the original, and the less biased candidates that keep to the limit on loss."""
    original, limit = frontier.original.outcome, target.loss_limit
    # The frontier is drawn in W1, so the best candidate for an impact ratio need not be on it.
    pool = frontier.efficient() if target.min_impact_ratio is None else frontier.candidates
    return [frontier.original] + [
        candidate
        for candidate in pool
        if candidate.is_selectable
        and candidate.outcome.bias < original.bias
        and (limit is None or candidate.outcome.loss <= (1 + limit) * original.loss)
    ]


def _best(candidates: Sequence[Candidate], target: Target, original: Outcome) -> Candidate:
    def rank(candidate: Candidate) -> tuple[float, ...]:
        outcome = candidate.outcome
        if target.omega is not None:
            return outcome.loss + target.omega * outcome.bias, outcome.bias
        if not target.limits_bias:
            return outcome.bias, outcome.loss
        # The cheapest of those that just reach a limit on these rows would miss it on half of all others.
        floor = -math.inf if _is_matched(outcome) else target.min_impact_ratio or -math.inf
        unsure = (outcome.sure_impact_ratio or 0) < floor
        return target.shortfall(outcome, original), target.doubt(outcome, original), unsure, outcome.loss

    return min(candidates, key=rank)


def _reached(outcome: Outcome, original: Outcome, target: Target) -> str:
    facts = [f"W1 {outcome.bias:.4g} ({1 - outcome.bias / (original.bias or 1):.0%} removed)"]
    if target.min_impact_ratio is not None:
        ratio = outcome.matched_impact_ratio if _is_matched(outcome) else outcome.decision_impact_ratio
        facts.append(f"an impact ratio of {ratio or 0:.2f}")
    facts.append(f"loss {outcome.loss:.4g} against {original.loss:.4g}")
    return ", ".join(facts[:-1]) + " and " + facts[-1]


def _remarks(frontier: Frontier, outcome: Outcome, target: Target, *, met: bool, sure: bool) -> Iterator[str]:
    if not target.limits_bias or not outcome.bias_errors:
        return
    floor, sure_ratio = target.min_impact_ratio or 0, outcome.matched_sure_ratio or 0
    if floor and sure_ratio < floor <= (outcome.matched_impact_ratio or 0):
        yield (
            f"Allowing for sampling noise, that ratio could be {max(sure_ratio, 0):.2f} on new rows. "
            "More rows would narrow the margin."
        )
    elif met and not sure:
        yield "Those rows are too few to be sure that the target holds on new ones."
    if frontier.from_probabilities and (target.max_bias, target.min_impact_ratio) != (None, None):
        yield "The target applies to the weighted estimate, which shows smaller gaps than the linear one."
