"""The two methods that Lohia et al. compare IGD with. A high score is favourable, and both need labels."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import linprog


def disparate_impact(approved, privileged):
    return approved[~privileged].mean() / approved[privileged].mean()


def balanced_accuracy(truth, answers):
    return (answers[truth].mean() + (~answers[~truth]).mean()) / 2


@dataclass(frozen=True)
class RejectOption:
    """Kamiran, Karim and Zhang: near the threshold, approve the unprivileged and decline the privileged."""

    margin: float
    threshold: float = 0.5

    @classmethod
    def fit(cls, scores, privileged, labels, *, fairness=disparate_impact, bounds=(0.8, 1.25), margins=201):
        """Take the margin with the best balanced accuracy within the bounds, or else the nearest to them."""

        def shortfall_and_error(candidate):
            approved = candidate.decide(scores, privileged)
            with np.errstate(divide="ignore"):
                measured = fairness(approved, privileged)
            return abs(measured - np.clip(measured, *bounds)), -balanced_accuracy(labels, approved)

        return min(map(cls, np.linspace(0, 0.5, margins)), key=shortfall_and_error)

    def decide(self, scores, privileged):
        return scores > np.where(privileged, self.threshold + self.margin, self.threshold - self.margin)


@dataclass(frozen=True)
class EqualizedOdds:
    """Hardt, Price and Srebro: redraw decisions so that both groups have the same error rates.

    ``chances[privileged, approved]`` is the probability of approval after post-processing.
    """

    chances: np.ndarray

    @classmethod
    def fit(cls, approved, privileged, labels):
        """Solve the linear programme for the fewest errors."""
        counts = np.zeros((2, 2, 2))  # By label, group and decision.
        np.add.at(counts, (labels.astype(int), privileged.astype(int), approved.astype(int)), 1)
        rates = counts / counts.sum(axis=2, keepdims=True)
        gaps = (rates * [[1], [-1]]).reshape(2, 4)
        solution = linprog((counts[0] - counts[1]).ravel(), A_eq=gaps, b_eq=[0, 0], bounds=(0, 1))
        return cls(solution.x.reshape(2, 2))

    def chance(self, approved, privileged):
        return self.chances[privileged.astype(int), approved.astype(int)]
