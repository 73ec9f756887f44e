"""Least-distance programming (Lawson and Hanson, Solving Least Squares Problems, chapter 23)."""

import numpy as np
from scipy.optimize import nnls

from evenscore.core.arrays import Indices, Matrix, Vector


def nearest_point(sides: Matrix, needs: Vector, likely: Indices) -> tuple[Vector, Indices]:
    """Return the shortest ``x`` with ``sides · x ≥ needs``, and the sides that it touches.

    Few sides do, so this starts from the ``likely`` ones, and adds any that its answer is beyond.
    """
    system = np.vstack([sides.T, needs]) / np.linalg.norm(sides, axis=1)
    goal, nearest, touched = np.eye(1, len(system), len(system) - 1)[0], np.zeros(sides.shape[1]), likely[:0]
    tried = likely if len(likely) else np.flatnonzero(system[-1] > 1e-9)
    while len(tried):
        pulls = nnls(system[:, tried], goal, maxiter=20 * len(tried))[0]
        residual = system[:, tried] @ pulls - goal
        nearest, touched = -residual[:-1] / residual[-1], tried[pulls > 0]
        beyond = np.setdiff1d(np.flatnonzero(system[-1] - nearest @ system[:-1] > 1e-9), tried)
        tried = np.union1d(tried, beyond) if len(beyond) else beyond
    return nearest, touched
