"""The reusable holdout of Dwork et al. (2015)."""

import numpy as np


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
