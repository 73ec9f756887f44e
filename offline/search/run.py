"""One search from end to end: propose candidates on some rows, and measure them on others."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import msgspec
from threadpoolctl import threadpool_limits

from evenscore.core.arrays import Matrix
from evenscore.core.data.groups import comparison_name
from evenscore.core.explain.dependence import draw_background
from evenscore.core.policy.calibrators import LinearCalibrator
from evenscore.offline.progress import Progress, silent, tracked
from evenscore.offline.search.baselines import flattenings, neutralizations
from evenscore.offline.search.calibrate import fit_calibrator
from evenscore.offline.search.compression import compress
from evenscore.offline.search.constraints import Constraints, find_constraints
from evenscore.offline.search.frontier import Candidate, Frontier, Outcome
from evenscore.offline.search.guarding import guarded
from evenscore.offline.search.margins import Margins
from evenscore.offline.search.methods import search_method
from evenscore.offline.search.objectives import approval_gap
from evenscore.offline.search.outcomes import DecisionRule, Evaluator
from evenscore.offline.search.parts import effect_parts, whole_effects
from evenscore.offline.search.proxy_guard import ProxyGuard
from evenscore.offline.search.sample import Sample
from evenscore.offline.search.settings import SearchSettings
from evenscore.offline.search.task import Proposal, SearchTask

_SEARCH_ROWS = 30_000
_SELECTION_ROWS = 50_000
_BACKGROUND_ROWS = 200
_RESTORING_ROWS = 32


def search(
    sample: Sample,
    selection: Sample,
    *,
    drivers: Sequence[int],
    restorable: Sequence[int] = (),
    constraints: Constraints | None = None,
    settings: SearchSettings | None = None,
    rule: DecisionRule | None = None,
    seed: int = 0,
    progress: Progress = silent,
) -> Frontier:
    """Search post-processings of the ``drivers`` on one sample, and measure every one on ``selection``.

    ``drivers`` are columns, the most biased first. ``restorable`` columns keep their average effect when
    the whole model is scaled down to weaken a monotone driver.
    """
    settings, rule = settings or SearchSettings(), rule or DecisionRule()
    if constraints is None:
        constraints = find_constraints(sample.model, sample.rows.values, sample.groups, seed=seed)
    sample, selection = sample.thinned(_SEARCH_ROWS, seed=seed), selection.thinned(_SELECTION_ROWS, seed=seed)
    # Sums that are split between threads round differently on each machine, and these are too short to gain.
    with threadpool_limits(1, user_api="blas"):
        background, kept = _background(sample, seed), _kept(constraints, settings)
        parts = effect_parts(sample, background, drivers, kept)
        if settings.method != "paper" and any(kept.sign(part.column) for part in parts):
            others = sorted({*restorable} - {*drivers} - {proxy.column for proxy in constraints.proxies})
            parts += whole_effects(sample, background[:_RESTORING_ROWS], others, kept)
        frontier = Frontier(
            method=settings.method,
            loss_name=selection.loss_name,
            comparisons=tuple(
                comparison_name(each.attribute, each.group) for each in selection.groups.comparisons
            ),
            drivers=tuple(drivers),
            parts=tuple(parts),
            within_noise=not any(bias.detected for bias in sample.measure(sample.scores).measured),
            candidates=(),
            constraints=constraints,
            some_fixed=settings.calibration == "none" or len({*drivers, *restorable}) < background.shape[1],
            from_probabilities=bool(sample.groups.from_probabilities),
        )
        with_guard = _task(frontier, sample, settings, seed, progress)
        task = replace(with_guard, guard=None) if settings.amplify_proxies else with_guard
        measure = partial(_measure, selection=selection, rule=rule)
        original = measure(
            [Proposal("original", LinearCalibrator())], replace(task, guard=None, progress=silent)
        )
        if not parts or sample.bias(sample.scores) == 0:
            return msgspec.structs.replace(frontier, candidates=original)

        proposals = list(search_method(settings.method)(task))
        baselines = measure(_baselines(task), replace(task, guard=None))
        frontier = msgspec.structs.replace(
            frontier, candidates=original + measure(proposals, task) + baselines
        )
        if task.guard is with_guard.guard:
            return frontier
        proposals = list(compress(with_guard))[1::2] if settings.method == "default" else proposals
        within = msgspec.structs.replace(frontier, candidates=original + measure(proposals, with_guard))
        curve = tuple((each.outcome.bias, each.outcome.loss) for each in within.efficient())
        return msgspec.structs.replace(frontier, guarded=curve)


def search_cut_off(
    frontier: Frontier,
    sample: Sample,
    selection: Sample,
    *,
    settings: SearchSettings,
    rule: DecisionRule,
    seed: int = 0,
    progress: Progress = silent,
) -> Frontier:
    """Add candidates that narrow the gap in approvals at the cut-off, for a target on the impact ratio."""
    sample, selection = sample.thinned(_SEARCH_ROWS, seed=seed), selection.thinned(_SELECTION_ROWS, seed=seed)
    rate = rule.share_approved(sample)
    if not frontier.parts or rate is None or not 0 < rate < 1:
        return frontier
    with threadpool_limits(1, user_api="blas"):
        task = _task(frontier, sample, settings, seed, progress)
        task = replace(task, guard=None) if settings.amplify_proxies else task
        found = _measure(compress(task, partial(approval_gap, rate)), task, selection=selection, rule=rule)
    return msgspec.structs.replace(frontier, candidates=frontier.candidates + found)


def evaluate(
    frontier: Frontier,
    candidates: Sequence[Candidate],
    sample: Sample,
    *,
    rule: DecisionRule | None = None,
) -> list[Outcome]:
    """Measure some of a frontier's candidates on other rows."""
    margins, evaluator = Margins(sample, frontier.parts), Evaluator(sample, rule or DecisionRule())
    return [_outcome(candidate, margins, evaluator) for candidate in candidates]


def _background(sample: Sample, seed: int) -> Matrix:
    return draw_background(sample.rows.values, sample.weights, _BACKGROUND_ROWS, seed)


def _kept(constraints: Constraints, settings: SearchSettings) -> Constraints:
    return constraints if settings.monotone else msgspec.structs.replace(constraints, directions=())


def _task(
    frontier: Frontier, sample: Sample, settings: SearchSettings, seed: int, progress: Progress
) -> SearchTask:
    kept = _kept(frontier.constraints or Constraints(), settings)
    guard = ProxyGuard(sample, kept.proxies, _background(sample, seed)) if kept.proxies else None
    return SearchTask(
        sample, frontier.drivers, frontier.parts, settings, kept, guard, frontier.some_fixed, seed, progress
    )


def _measure(
    proposals: Iterable[Proposal], task: SearchTask, *, selection: Sample, rule: DecisionRule
) -> tuple[Candidate, ...]:
    allowed = [kept for proposal in proposals if (kept := guarded(proposal, task))]
    margins = Margins(selection, task.parts)
    evaluator = Evaluator(selection, rule, keep_calibration=task.settings.keep_calibration)
    return tuple(
        Candidate(outcome=_outcome(proposal, margins, evaluator), **vars(proposal))
        for proposal in tracked(allowed, len(allowed), "Measuring candidates", task.progress)
    )


def _outcome(candidate: Candidate | Proposal, margins: Margins, evaluator: Evaluator) -> Outcome:
    uncalibrated = margins(candidate.transforms, candidate.multipliers)
    return evaluator(candidate.calibrator(uncalibrated, margins.sample.link))


def _baselines(task: SearchTask) -> Iterator[Proposal]:
    for line in flattenings(task.sample):
        yield Proposal("flatten", line)
    for multipliers in neutralizations(task.parts, task.drivers):
        calibrator = fit_calibrator(task.margins(multipliers=multipliers), task.sample, task.settings)
        yield Proposal("neutralize", calibrator, multipliers=multipliers)
