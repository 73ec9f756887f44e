"""One search from end to end: propose corrections on some rows, and measure them on others."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import Any, TypeAlias

import msgspec
import numpy as np

from evenscore.core.arrays import Indices, Vector
from evenscore.core.data.groups import comparison_name
from evenscore.core.errors import InputError, listing
from evenscore.core.explain.dependence import draw_background
from evenscore.core.policy.calibrators import LinearCalibrator
from evenscore.core.policy.policy import Policy
from evenscore.offline.inputs.split import Split
from evenscore.offline.measure.results import BiasReport
from evenscore.offline.options import FitOptions
from evenscore.offline.progress import Progress, silent
from evenscore.offline.search.calibrate import miscalibration
from evenscore.offline.search.compression import PRICES, between, compress
from evenscore.offline.search.constraints import Constraints
from evenscore.offline.search.cut_offs import CutOff, clear_gaps, find_aim
from evenscore.offline.search.directions import keeps_directions
from evenscore.offline.search.frontier import Candidate, Correction, Frontier, Outcome
from evenscore.offline.search.margins import tamed
from evenscore.offline.search.outcomes import Evaluator
from evenscore.offline.search.paper.transforms import search_transforms
from evenscore.offline.search.parts import average_effect
from evenscore.offline.search.proxy_guard import ProxyGuard
from evenscore.offline.search.sample import Sample
from evenscore.offline.search.saved import StoredSearch
from evenscore.offline.search.selection import choose, is_beyond
from evenscore.offline.search.target import CALIBRATION, CHANCE, HARM, PROXIES, SIZES, Target, chance_among
from evenscore.offline.search.task import Margins, SearchTask

SearchMethod: TypeAlias = Callable[[SearchTask], Iterable[Correction]]

METHODS: dict[str, SearchMethod] = {"default": compress, "paper": search_transforms}
"""The ways to search, by the name that ``--search`` takes."""

_SEARCH_ROWS = 40_000
_BACKGROUND_ROWS = 200
_RESTORING_ROWS = 32
_NEGLIGIBLE = 0.02  # An effect with this share of the margins' spread is not worth restoring.
_REFINEMENTS = 4
_SLACK = 1.04


def search_method(name: str) -> SearchMethod:
    if name not in METHODS:
        raise InputError(f"--search is {name!r}. Choose from {listing(METHODS)}.")
    return METHODS[name]


def make_task(
    sample: Sample,
    options: FitOptions,
    cut_offs: Sequence[CutOff],
    bias: BiasReport,
    constraints: Constraints,
    drivers: Sequence[int],
    adjustable: Sequence[int],
    progress: Progress = silent,
) -> SearchTask:
    """Ask the model, once, for the average effects that every search needs."""
    kept = constraints.without_directions() if not keeps_directions(options.monotone) else constraints
    background = draw_background(sample.rows.values, sample.weights, _BACKGROUND_ROWS, options.seed)
    free = [column for column in adjustable if not kept.is_offsetting(column)]
    drivers = [column for column in drivers if column in free]
    effects = [effect for column in drivers if (effect := average_effect(sample, background, column, kept))]

    # Lowering the slope weakens a monotone driver. The other features then keep their average effects.
    is_limited = options.drivers < FitOptions.drivers or options.top or options.driver_thresholds
    if options.method != "paper" and any(map(kept.sign, drivers)) and not is_limited:
        least = _NEGLIGIBLE * tamed(sample.margins, sample.link).std()
        for column in sorted({*free} - {*drivers} - {proxy.column for proxy in kept.proxies}):
            effect = average_effect(sample, background[:_RESTORING_ROWS], column, kept)
            if effect and effect(sample.rows.values[:, column]).std() > least:
                effects.append(effect)
    return SearchTask(
        sample=sample,
        options=options,
        aim=find_aim(sample, cut_offs, Target.of(options), bias),
        drivers=tuple(drivers),
        effects=tuple(effects),
        constraints=kept,
        guard=ProxyGuard(sample, kept.proxies, background) if kept.proxies else None,
        some_fixed=bool(is_limited) or len(free) < len(sample.model.features),
        progress=progress,
    )


class Proposals:
    """The corrections that one set of rows proposes, led by the one that changes nothing.

    They are sought only as far as they are asked for.
    """

    def __init__(self, task: SearchTask, stored: StoredSearch | None = None) -> None:
        self.task, self._found = task, [Correction()]
        self.parts = stored.frontier.parts if stored else task.parts
        corrections: Iterable[Correction] = stored.corrections if stored else ()
        if (
            not stored
            and any(part.column in task.drivers for part in self.parts)
            and np.ptp(task.sample.scores)
        ):
            corrections = search_method(task.options.method)(task)
        self._further = iter(corrections)

    def reaches(self, place: int) -> bool:
        self._found += islice(self._further, max(place + 1 - len(self._found), 0))
        return place < len(self._found)

    def at(self, position: float) -> Correction:
        """Return a correction by its place in the list, or one between two neighbours."""
        if not self.reaches(math.ceil(position)):
            return self._found[-1]
        place, share = divmod(position, 1)
        start = self._found[int(place)]
        return between(start, self._found[int(place) + 1], share) if share else start

    def policy(self, position: float) -> Policy:
        correction = self.at(position)
        return Policy() if correction == Correction() else self.task.calibrated(correction, self.parts)


class Search:
    """Finds corrections on all the rows that search, and measures each on rows that did not help to find it.

    With folds, the search is repeated without each fold, and that fold is scored by the correction at the
    same place along the path. Without them, the selection rows are scored by the corrections themselves.
    A ``stored`` search is not repeated: its corrections are calibrated and measured afresh.
    """

    def __init__(
        self,
        task: SearchTask,
        split: Split,
        cut_offs: Sequence[CutOff],
        bias: BiasReport,
        constraints: Constraints,
        stored: StoredSearch | None = None,
    ) -> None:
        self._task, self._split, self._stored = task, split, stored
        self._target, self._bias, self._constraints = Target.of(task.options), bias, constraints
        self._evaluator = Evaluator(task.sample.take(split.selection), cut_offs, self._target)
        self._positions: list[float] = []

    def run(self, beyond: int = 2) -> Frontier:
        """Go along the path until so many candidates are ``beyond`` the target, to show what more costs."""
        task, sample = self._task, self._evaluator.sample
        frontier = Frontier(
            method=task.options.method,
            aim=self._target.unfairness,
            loss_name=sample.loss_name,
            comparisons=tuple(
                comparison_name(each.attribute, each.group) for each in sample.groups.comparisons
            ),
            drivers=task.drivers,
            parts=self._final.parts,
            within_noise=not clear_gaps(self._bias),
            constraints=self._constraints,
            candidates=(),
        )
        while self._final.reaches(place := len(self._positions)) and (beyond or not self._split.folds):
            task.progress("Searching", place / len(PRICES) if self._split.folds else 1)
            frontier = self._measured(frontier, [place])
            beyond -= place > 0 and is_beyond(frontier.candidates[-1].outcome, self._target)
        # Halve the path around the best candidate, so that a target is neither overshot nor left unused.
        for _ in range(_REFINEMENTS if self._split.folds else 0):
            ordered = sorted(self._positions)
            place = ordered.index(self._positions[choose(frontier, self._target).index])
            neighbours = ordered[max(place - 1, 0) : place] + ordered[place + 1 : place + 2]
            frontier = self._measured(frontier, [(ordered[place] + each) / 2 for each in neighbours])
        return frontier

    def scores(self, index: int) -> Vector:
        """Score the selection rows by a candidate, each row as if it had not been seen."""
        return self._scores(self._positions[index])

    def fold_policies(self, index: int) -> list[Policy]:
        return [proposals.policy(self._positions[index]) for proposals, _, _ in self._judges]

    def best_with(self, **changes: Any) -> Outcome:
        """Give what the same target would have reached with some other options."""
        task = replace(self._task, options=replace(self._task.options, **changes), progress=silent)
        frontier = Search(task, self._split, self._evaluator.cut_offs, self._bias, self._constraints).run(1)
        return frontier.candidates[choose(frontier, self._target).index].outcome

    def _measured(self, frontier: Frontier, positions: Iterable[float]) -> Frontier:
        candidates = list(frontier.candidates)
        for position in positions:
            correction, policy = self._final.at(position), self._final.policy(position)
            scores = self._scores(position, policy)
            outcome = self._evaluator.outcome(scores, self._task.aim)
            failed = tuple(self._failures(correction, policy, scores)) if position else ()
            fields = msgspec.structs.asdict(correction)
            outcome = msgspec.structs.replace(outcome, failed=failed)
            candidates.append(Candidate(**fields, calibrator=policy.calibrator, outcome=outcome))
            self._positions.append(position)
        return msgspec.structs.replace(frontier, candidates=tuple(candidates))

    def _scores(self, position: float, final: Policy | None = None) -> Vector:
        sample, final = self._evaluator.sample, final or self._final.policy(position)
        # A fold may move a block of tied rows that the final correction leaves, which then gains nothing.
        if sample.is_tied and self._target.unfairness != "w1":
            served = Margins(sample).scores(final)
            if self._evaluator.keeps_decisions(served, self._task.aim):
                return served
        scores, on_search_rows = np.empty(len(sample)), self._final.task.margins.scores
        ladder = np.sort(on_search_rows(final)) if sample.is_tied else None
        for proposals, rows, margins in self._judges:
            policy = final if proposals is self._final else proposals.policy(position)
            scores[rows] = margins.scores(policy)
            if ladder is not None and policy != final:
                scores[rows] = _aligned(scores[rows], np.sort(on_search_rows(policy)), ladder)
        return scores

    def _failures(self, correction: Correction, policy: Policy, scores: Vector) -> Iterable[str]:
        """Run the checks that need no probing of the model. The chosen candidate then gets them all."""
        sample, options, guard = self._evaluator.sample, self._task.options, self._final.task.guard
        if guard and (abs(guard.effects(policy)) > guard.limits(_SLACK, 4)).any():
            yield PROXIES
        if isinstance(policy.calibrator, LinearCalibrator) and not options.shrink_only:
            factors = [*correction.multipliers, *(own for each in policy.transforms for own in each.factors)]
            if policy.calibrator.slope * max(factors, default=1) > _SLACK * options.most_growth:
                yield SIZES
        is_held = options.keeps_calibration and options.calibrate_to == "model"
        if is_held and not miscalibration(scores, sample.scores, sample.loss_weights, sample).holds(CHANCE):
            yield CALIBRATION
        harms = self._evaluator.harms(scores)
        if not all(each.holds(chance_among(len(harms))) for each in harms):
            yield HARM

    @cached_property
    def _final(self) -> Proposals:
        return Proposals(self._task_on(self._split.search), self._stored)

    @cached_property
    def _judges(self) -> list[tuple[Proposals, Indices, Margins]]:
        """List, for each set of selection rows, the corrections that did not see it, and its places."""
        split, sample = self._split, self._evaluator.sample
        if not split.folds or not self._final.reaches(1):
            return [(self._final, np.arange(len(sample)), Margins(sample))]
        return [
            (
                Proposals(self._task_on(np.setdiff1d(split.search, fold, assume_unique=True))),
                places := split.selection.searchsorted(fold),
                Margins(sample.take(places)),
            )
            for fold in split.folds
        ]

    def _task_on(self, rows: Indices) -> SearchTask:
        task = self._task
        sample = task.sample.thinned(_SEARCH_ROWS, seed=task.options.seed, among=rows)
        return replace(task, sample=sample, guard=None if task.options.amplify_proxies else task.guard)


def _aligned(scores: Vector, own: Vector, final: Vector) -> Vector:
    """Give a fold's scores the final correction's at the same rank.

    ``own`` and ``final`` are what each gives the same rows, in ascending order. The folds' calibrators would
    otherwise give a block of tied rows five scores, and split it by fold.
    """
    ranks = (own.searchsorted(scores) + own.searchsorted(scores, side="right")) // 2
    return np.asarray(final[ranks.clip(max=len(final) - 1)])
