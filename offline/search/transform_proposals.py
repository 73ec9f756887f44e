"""Which drivers a search transforms, and whether that is worth its time."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import msgspec
import numpy as np

from evenscore.core.errors import InputError
from evenscore.core.models.adapters.remote import RemoteModel
from evenscore.core.policy.transforms import AsymmetricTransform
from evenscore.offline.progress import tracked
from evenscore.offline.search.calibrate import fit_calibrator
from evenscore.offline.search.task import Proposal, SearchTask
from evenscore.offline.search.transform_search import count_trials, search_transforms, transform_objective
from evenscore.offline.search.transform_space import TransformSpace, focal_points

_EXPLORING_ROWS = 5_000
_TRANSFORMED_DRIVERS = 4
_TRIAL_PRICE = 0.5
_TRIAL_COMPRESSIONS = (2.0, 0.67)
_PROMISING = 0.9


def all_transforms(task: SearchTask, columns: Sequence[int] | None = None) -> Iterator[Proposal]:
    """Search transforms of some columns: by default, of the first four numeric drivers."""
    sample, settings = task.sample, task.settings
    columns = _numeric_drivers(task)[:_TRANSFORMED_DRIVERS] if columns is None else columns
    if not columns:
        return
    if isinstance(sample.model, RemoteModel):
        _check_budget(sample.model, count_trials(settings) * len(sample))
    space = TransformSpace(sample, columns, settings)
    objective = transform_objective(sample, space, settings, seed=task.seed)
    trials = search_transforms(
        objective, space.dimensions, settings, exchange_rate=sample.exchange_rate, seed=task.seed
    )
    for trial in tracked(trials, count_trials(settings), "Searching transforms", task.progress):
        transforms = space.transforms(trial.point)
        calibrator = fit_calibrator(task.margins(transforms), sample, settings)
        yield Proposal("transforms", calibrator, trial.omega, transforms)


def promising_transforms(task: SearchTask, effects: Sequence[Proposal]) -> Iterator[Proposal]:
    """Try each numeric driver alone, and search on only if together they might rival the effects."""
    model, settings, constraints = task.sample.model, task.settings, task.constraints
    binned = constraints.steps if constraints.additive else ()  # A transform would move a scorecard's bins.
    columns = [column for column in _numeric_drivers(task) if column not in binned][:_TRANSFORMED_DRIVERS]
    if model.remote or not columns:  # Each trial would be a round of calls.
        return
    if settings.bounds is None and model.thresholds(columns[0]) is None:
        # Expanding makes values that no row has, such as a negative income. Only trees are sure to cope.
        settings = msgspec.structs.replace(settings, shrink_only=True)
    task = replace(task, sample=task.sample.thinned(_EXPLORING_ROWS, seed=task.seed), settings=settings)
    if not settings.asks_for_transforms:
        trials = [list(_trials(task, column)) for column in columns]
        yield from (trial for own in trials for trial in own)
        if sum(_best_gain(task, own) for own in trials) <= _PROMISING * _best_gain(task, effects[::5]):
            return
    yield from all_transforms(task, columns)


def _numeric_drivers(task: SearchTask) -> list[int]:
    with_effect, features = {part.column for part in task.parts}, task.sample.model.features
    return [
        column for column in task.drivers if column in with_effect and features[column].categories is None
    ]


def _trials(task: SearchTask, column: int) -> Iterator[Proposal]:
    median = float(focal_points(task.sample, column, "median")[0])
    for compression in np.unique(np.clip(_TRIAL_COMPRESSIONS, *task.settings.compression_bounds)).tolist():
        if compression != 1:
            transforms = (AsymmetricTransform(column, median, compression, compression),)
            calibrator = fit_calibrator(task.margins(transforms), task.sample, task.settings)
            yield Proposal("transforms", calibrator, transforms=transforms)


def _best_gain(task: SearchTask, proposals: Sequence[Proposal]) -> float:
    """Return the most that a proposal lowers ``departure + ω · bias``, at a middling ω."""
    sample, gains = task.sample, [0.0]
    omega, original = _TRIAL_PRICE * sample.exchange_rate, sample.bias(sample.scores)
    for proposal in proposals:
        scores = proposal.calibrator(task.margins(proposal.transforms, proposal.multipliers), sample.link)
        gains.append(omega * (original - sample.bias(scores)) - sample.departure(scores))
    return max(gains)


def _check_budget(model: RemoteModel, rows: int) -> None:
    calls = 2 * rows // model.endpoint.batch_rows  # Each trial is scored to measure it, and to calibrate it.
    if model.budget is not None and calls > model.budget:
        raise InputError(
            f"--search paper needs over {calls:,} calls to the upstream model, and the budget is "
            f"{model.budget:,}. Use --search default, or raise --upstream-budget."
        )
