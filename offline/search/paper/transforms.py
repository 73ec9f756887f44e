"""Searching transforms of the numeric drivers by Algorithm 1."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from evenscore.core.arrays import Vector
from evenscore.core.errors import InputError
from evenscore.core.metrics.wasserstein import bias_parts
from evenscore.core.models.adapters.remote import RemoteModel
from evenscore.core.policy.policy import Policy
from evenscore.core.policy.transforms import AsymmetricTransform, GlobalTransform, LocalTransform, Transform
from evenscore.offline.options import FocalPoint
from evenscore.offline.progress import tracked
from evenscore.offline.search.frontier import Correction
from evenscore.offline.search.paper.algorithm1 import Thresholdout, minimize_over_omegas
from evenscore.offline.search.sample import Sample
from evenscore.offline.search.task import SearchTask

_DRIVERS = 4


@dataclass(frozen=True)
class Plan:
    """Algorithm 1's settings, as published.

    Its experiments also give each driver a focal point of its own, and limit the local transform's widths.
    """

    prior: int = 400
    steps: int = 50
    omegas: tuple[float, ...] = tuple(step / 10 for step in range(21))
    focal_points: tuple[FocalPoint, ...] = ()
    widths: tuple[float, float] | None = None

    @property
    def trials(self) -> int:
        return self.prior + self.steps * len(self.omegas)


PUBLISHED = Plan()


def search_transforms(task: SearchTask, plan: Plan | None = None) -> Iterator[Correction]:
    """Yield every trial. A linked feature is not transformed, since that could reverse a joint direction."""
    plan, model, constraints = plan or PUBLISHED, task.sample.model, task.constraints
    binned = constraints.steps if constraints.additive else ()  # A transform would move a scorecard's bins.
    columns = [each for each in task.drivers if each not in binned and not constraints.is_linked(each)]
    if not columns:
        return
    if isinstance(model, RemoteModel) and model.budget is not None:
        # Each trial is scored to measure it, and to calibrate it.
        calls = 2 * plan.trials * len(task.sample) // model.endpoint.batch_rows
        if calls > model.budget:
            raise InputError(
                f"--search paper needs over {calls:,} calls to the upstream model, and the budget is "
                f"{model.budget:,}. Use --search default, or raise --upstream-budget."
            )
    space = TransformSpace(task, columns[:_DRIVERS], plan)
    trials = minimize_over_omegas(
        transform_objective(task, space, plan),
        [(0.0, 1.0)] * space.dimensions,
        prior=plan.prior,
        steps=plan.steps,
        omegas=plan.omegas,
        seed=task.options.seed,
    )
    for trial in tracked(trials, plan.trials, "Searching transforms", task.progress):
        yield Correction(transforms=space.transforms(trial.point), omega=trial.omega)


def transform_objective(
    task: SearchTask, space: "TransformSpace", plan: Plan
) -> Callable[[Vector], tuple[float, float]]:
    """Make the function from a point to its calibrated loss and W1.

    With Thresholdout, every other row is the reusable holdout.
    """
    sample, count = task.sample, 2 if task.options.thresholdout else 1
    halves = [
        replace(task, sample=sample.take(np.arange(start, len(sample), count))) for start in range(count)
    ]
    contrasts = [
        np.array([list(map(own.sample.contrast, pairs)) for pairs in own.sample.pairs]) for own in halves
    ]
    # Dwork et al. set a threshold of four standard errors. Their noise would drown a frontier's differences.
    errors = np.array(
        [sample.loss.deviance(sample.outcomes, sample.expected_outcomes).std(), 2 * sample.scores.std()]
    )
    guards = [
        Thresholdout(
            threshold=4 * error, noise=error / 4, budget=plan.prior + plan.steps, seed=task.options.seed
        )
        for error in (errors / np.sqrt(len(halves[0].sample))).tolist()
    ]

    def measure(own: Sample, contrast: Vector, scores: Vector) -> tuple[float, float]:
        order = np.argsort(scores)
        biases = own.segment_weights @ sum(
            bias_parts(scores[order], contrast.take(order, axis=-1), own.favorable)
        )
        return float(own.loss_weights @ own.loss.deviance(own.outcomes, own.expected(scores))), float(
            biases.max()
        )

    def evaluate(point: Vector) -> tuple[float, float]:
        margins = [half.margins(Policy(space.transforms(point))) for half in halves]
        calibrator = halves[0].calibrator(margins[0])
        seen, *held_out = (
            measure(half.sample, contrast, calibrator(own, sample.link))
            for half, contrast, own in zip(halves, contrasts, margins, strict=True)
        )
        if held_out:
            return guards[0].answer(seen[0], held_out[0][0]), guards[1].answer(seen[1], held_out[0][1])
        return seen

    return evaluate


@dataclass(frozen=True)
class _Driver:
    """``focal_points`` holds the one focal point, or the quantiles that it is searched among."""

    column: int
    focal_points: Vector
    widths: tuple[float, float]


class TransformSpace:
    """Maps the unit cube to one transform for each driver. Compressions are on a logarithmic scale."""

    def __init__(self, task: SearchTask, columns: Sequence[int], plan: Plan) -> None:
        sample, options = task.sample, task.options
        rules = plan.focal_points or [options.focal_point or "median"] * len(columns)
        self._kind = options.transform or "asymmetric"
        self._bounds = options.compression_bounds
        self._drivers = []
        for column, rule in zip(columns, rules, strict=False):
            spread = float(np.nanstd(sample.rows.values[:, column]))
            widths = plan.widths or (0.5 * spread, 1.5 * spread)
            self._drivers.append(_Driver(column, focal_points(sample, column, rule), widths))
        shape = 1 if self._kind == "global" else 2
        self.dimensions = sum(shape + (len(driver.focal_points) > 1) for driver in self._drivers)

    def transforms(self, point: Vector) -> tuple[Transform, ...]:
        shares = iter(point.clip(0, 1).tolist())
        low, high = self._bounds

        def compression() -> float:
            return float(low * (high / low) ** next(shares))

        def among(values: Vector | tuple[float, ...]) -> float:
            share = next(shares) if len(values) > 1 else 0
            return float(np.interp(share * (len(values) - 1), range(len(values)), values))

        transforms: list[Transform] = []
        for driver in self._drivers:
            common = driver.column, among(driver.focal_points), compression()
            if self._kind == "global":
                transforms.append(GlobalTransform(*common))
            elif self._kind == "asymmetric":
                transforms.append(AsymmetricTransform(*common, compression()))
            else:
                transforms.append(LocalTransform(*common, among(driver.widths)))
        return tuple(transforms)


def focal_points(sample: Sample, column: int, rule: FocalPoint) -> Vector:
    """Return a driver's focal point, or for a searched one its quantiles from 5% to 95%.

    The KS point is where the distribution functions of a group and its reference are furthest apart.
    """
    values = sample.rows.values[:, column]
    present = ~np.isnan(values)
    values, weights = values[present], sample.weights[present]
    if rule == "mean":
        return np.average(values, weights=weights, keepdims=True)
    if rule == "ks":
        distinct, position = np.unique(values, return_inverse=True)
        gaps = []
        for pair in sample.pairs.reshape(-1, 2):
            masses = (sample.mass(line)[present] for line in pair)
            reference, group = (np.bincount(position, mass).cumsum() / (mass.sum() or 1) for mass in masses)
            gaps.append(np.abs(group - reference))
        return distinct[[np.max(gaps, axis=0).argmax()]]
    levels = [0.5] if rule == "median" else np.linspace(0.05, 0.95, 19)
    return np.quantile(values, levels, weights=weights, method="inverted_cdf")
