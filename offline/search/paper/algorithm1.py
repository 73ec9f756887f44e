"""The prior and the Bayesian steps of Algorithm 1, and the reusable holdout of Dwork et al. (2015)."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from evenscore.core.arrays import Vector


@dataclass(frozen=True)
class Trial:
    """A point with its loss and bias. ``omega`` is None for a point of the prior."""

    point: Vector
    loss: float
    bias: float
    omega: float | None = None

    def cost(self, omega: float) -> float:
        return self.loss + omega * self.bias


def minimize_over_omegas(
    evaluate: Callable[[Vector], tuple[float, float]],
    bounds: Sequence[tuple[float, float]],
    *,
    prior: int,
    steps: int,
    omegas: Sequence[float],
    seed: int,
) -> Iterator[Trial]:
    """Yield ``prior`` uniform random points, then ``steps`` points of TPE for each ω.

    ``evaluate`` gives a point's loss and bias. Each ω has its own study of ``loss + ω · bias``, which
    starts from the whole prior.
    """
    import optuna

    random = np.random.default_rng(seed)
    lows, highs = np.transpose(bounds)
    drawn = []
    for point in random.uniform(lows, highs, (prior, len(bounds))):
        drawn.append(Trial(point, *evaluate(point)))
        yield drawn[-1]

    space: dict[str, optuna.distributions.BaseDistribution] = {
        str(index): optuna.distributions.FloatDistribution(*limits) for index, limits in enumerate(bounds)
    }
    for omega in omegas:
        with _quietly():
            sampler = optuna.samplers.TPESampler(seed=int(random.integers(2**32)), n_startup_trials=0)
            study = optuna.create_study(sampler=sampler)
        for trial in drawn:
            parameters = dict(zip(space, trial.point.tolist(), strict=True))
            study.add_trial(
                optuna.trial.create_trial(params=parameters, distributions=space, value=trial.cost(omega))
            )
        for _ in range(steps):
            asked = study.ask(space)
            point = np.array([asked.params[name] for name in space])
            trial = Trial(point, *evaluate(point), omega)
            with _quietly():
                study.tell(asked, trial.cost(omega))
            yield trial


@contextmanager
def _quietly() -> Iterator[None]:
    import optuna

    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(verbosity)


class Thresholdout:
    """Answers adaptive queries from one set of rows, and from the holdout only when the two disagree.

    The holdout leaks nothing while they agree to within ``threshold``, and otherwise one noisy value,
    at most ``budget`` times. After that the first set's value is all that is given.
    """

    def __init__(self, *, threshold: float, noise: float, budget: int, seed: int) -> None:
        self._threshold, self._noise, self.budget = threshold, noise, budget
        self._random = np.random.default_rng(seed)
        self._draw_threshold()

    def answer(self, seen: float, held_out: float) -> float:
        margin = self._noisy_threshold + self._random.laplace(scale=4 * self._noise)
        if self.budget == 0 or abs(held_out - seen) <= margin:
            return seen
        self.budget -= 1
        self._draw_threshold()
        return held_out + self._random.laplace(scale=self._noise)

    def _draw_threshold(self) -> None:
        self._noisy_threshold = self._threshold + self._random.laplace(scale=2 * self._noise)
