"""One search from end to end: propose candidates on some rows, and measure them on others."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from msgspec.structs import replace
from threadpoolctl import threadpool_limits

from evenscore.core.errors import InputError
from evenscore.core.explain.dependence import draw_background
from evenscore.core.models.adapters.remote import RemoteModel
from evenscore.core.policy.calibrators import Calibrator, LinearCalibrator
from evenscore.core.policy.effects import Effect
from evenscore.core.policy.transforms import Transform
from evenscore.offline.progress import Progress, silent, tracked
from evenscore.offline.search.baselines import flattenings, neutralizations
from evenscore.offline.search.calibrate import fit_calibrator
from evenscore.offline.search.compression import PRICES, CompressionObjective, fill_in, solve_prices
from evenscore.offline.search.frontier import Candidate, Family, Frontier, Outcome, comparison_name
from evenscore.offline.search.margins import Margins
from evenscore.offline.search.outcomes import DecisionRule, Evaluator
from evenscore.offline.search.parts import effect_parts
from evenscore.offline.search.sample import Sample
from evenscore.offline.search.settings import SearchSettings
from evenscore.offline.search.transform_search import count_trials, search_transforms, transform_objective
from evenscore.offline.search.transform_space import TransformSpace

_SEARCH_ROWS = 30_000
_SELECTION_ROWS = 50_000
_EXPLORING_ROWS = 5_000
_BACKGROUND_ROWS = 200
_TRANSFORMED_DRIVERS = 4


@dataclass(frozen=True)
class _Proposal:
    """A candidate that is yet to be measured."""

    family: Family
    calibrator: Calibrator
    omega: float | None = None
    transforms: tuple[Transform, ...] = ()
    multipliers: tuple[float, ...] = ()


def search(
    sample: Sample,
    selection: Sample,
    *,
    drivers: Sequence[int],
    settings: SearchSettings | None = None,
    rule: DecisionRule | None = None,
    seed: int = 0,
    progress: Progress = silent,
) -> Frontier:
    """Search post-processings of the ``drivers`` on one sample, and measure every one on ``selection``.

    ``drivers`` are columns, the most biased first. Transforms take the first four numeric ones.
    """
    settings = settings or SearchSettings()
    sample = sample.thinned(_SEARCH_ROWS, seed=seed)
    selection = selection.thinned(_SELECTION_ROWS, seed=seed)
    # Sums that are split between threads round differently on each machine, and these are too short to gain.
    with threadpool_limits(1, user_api="blas"):
        background = draw_background(sample.rows.values, sample.weights, _BACKGROUND_ROWS, seed)
        parts = effect_parts(sample.model, sample.rows.values, background, drivers)
        proposals = [_Proposal("original", LinearCalibrator())]
        if parts and sample.bias(sample.scores) > 0:
            margins = Margins(sample, parts)
            if settings.method == "default":
                proposals += _compress_effects(margins, settings, progress)
            proposals += _transform_drivers(sample, parts, settings, seed, progress)
            proposals += _baselines(margins, settings)

        margins, evaluator = Margins(selection, parts), Evaluator(selection, rule or DecisionRule())
        candidates = tuple(
            Candidate(outcome=_outcome(proposal, margins, evaluator), **vars(proposal))
            for proposal in tracked(proposals, len(proposals), "Measuring candidates", progress)
        )
    return Frontier(
        method=settings.method,
        loss_name=selection.loss_name,
        comparisons=tuple(
            comparison_name(each.attribute, each.group) for each in selection.groups.comparisons
        ),
        drivers=tuple(drivers),
        parts=tuple(parts),
        within_noise=not any(bias.detected for bias in sample.measure(sample.scores).measured),
        candidates=candidates,
    )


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


def _outcome(candidate: Candidate | _Proposal, margins: Margins, evaluator: Evaluator) -> Outcome:
    uncalibrated = margins(candidate.transforms, candidate.multipliers)
    return evaluator(candidate.calibrator(uncalibrated, margins.sample.link))


def _compress_effects(margins: Margins, settings: SearchSettings, progress: Progress) -> Iterator[_Proposal]:
    sample = margins.sample
    objective = CompressionObjective(margins.part_values, sample, calibrated=settings.calibration != "none")
    solutions = solve_prices(objective, sample, largest=max(1 / settings.compression_bounds[0], 1))
    path = list(tracked(solutions, len(PRICES), "Compressing effects", progress))
    for omega, point in fill_in(path, objective, sample):
        multipliers = tuple(point.tolist())
        calibrator = fit_calibrator(margins(multipliers=multipliers), sample, settings)
        yield _Proposal("effects", calibrator, omega, multipliers=multipliers)


def _transform_drivers(
    sample: Sample, parts: Sequence[Effect], settings: SearchSettings, seed: int, progress: Progress
) -> Iterator[_Proposal]:
    drivers = dict.fromkeys(part.column for part in parts)
    columns = [column for column in drivers if sample.model.features[column].categories is None]
    if not columns:
        return
    if settings.method == "paper" and isinstance(sample.model, RemoteModel):
        _check_budget(sample.model, count_trials(settings) * len(sample))
    if settings.method == "default":
        if sample.model.remote:  # Each trial would be a round of calls.
            return
        if settings.bounds is None and sample.model.thresholds(columns[0]) is None:
            # Expanding makes values that no row has, such as a negative income. Only trees are sure to cope.
            settings = replace(settings, shrink_only=True)
        sample = sample.thinned(_EXPLORING_ROWS, seed=seed)

    space = TransformSpace(sample, columns[:_TRANSFORMED_DRIVERS], settings)
    objective = transform_objective(sample, space, settings, seed=seed)
    trials = search_transforms(
        objective, space.dimensions, settings, exchange_rate=sample.exchange_rate, seed=seed
    )
    margins = Margins(sample)
    for trial in tracked(trials, count_trials(settings), "Searching transforms", progress):
        transforms = space.transforms(trial.point)
        calibrator = fit_calibrator(margins(transforms), sample, settings)
        yield _Proposal("transforms", calibrator, trial.omega, transforms)


def _check_budget(model: RemoteModel, rows: int) -> None:
    calls = 2 * rows // model.endpoint.batch_rows  # Each trial is scored to measure it, and to calibrate it.
    if model.budget is not None and calls > model.budget:
        raise InputError(
            f"--search paper needs over {calls:,} calls to the upstream model, and the budget is "
            f"{model.budget:,}. Use --search default, or raise --upstream-budget."
        )


def _baselines(margins: Margins, settings: SearchSettings) -> Iterator[_Proposal]:
    for line in flattenings(margins.sample):
        yield _Proposal("flatten", line)
    for multipliers in neutralizations(margins.parts):
        calibrator = fit_calibrator(margins(multipliers=multipliers), margins.sample, settings)
        yield _Proposal("neutralize", calibrator, multipliers=multipliers)
