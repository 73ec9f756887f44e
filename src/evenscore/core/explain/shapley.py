"""Shapley values: of any game between features, and of a function's output in the marginal game."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array
from scipy.special import comb

from evenscore.core.arrays import Mask, Matrix, Vector
from evenscore.core.explain.dependence import BATCH_VALUES


@dataclass(frozen=True)
class Coalitions:
    """The coalitions whose payoffs are needed, and how those payoffs become Shapley values.

    ``members`` has shape (coalitions, players); its first row is nobody and its last is everybody.
    Each of the ``estimators``, shape (players, coalitions), gives an independent estimate of the values.
    A single one is exact.
    """

    members: Mask
    estimators: tuple[csr_array, ...]

    @classmethod
    def within(cls, most: int, players: int, *, seed: int = 0) -> "Coalitions":
        """Take every coalition if ``most`` allows it, or else those along random orders of the players.

        Each order is also played backwards, which makes the values exact for interactions of two players.
        Two such pairs of orders are the least that can state an error, and may exceed ``most``.
        """
        pairs = max(2, (most - 2) // (2 * max(players - 1, 1)))
        if 2**players <= max(most, 2 + 2 * pairs * (players - 1)):
            members = (np.arange(2**players)[:, None] >> np.arange(players) & 1).astype(bool)
            others = members.sum(axis=1, keepdims=True) - members
            weights = np.where(members, 1, -1) / (players * comb(players - 1, others))
            return cls(members, (csr_array(weights.T),))

        turns = np.random.default_rng(seed).permuted(np.tile(np.arange(players), (pairs, 1)), axis=1)
        turns = np.stack([turns, players - 1 - turns], axis=1)
        prefixes = turns[:, :, None, :] < np.arange(players + 1)[:, None]
        members, places = np.unique(prefixes.reshape(-1, players), axis=0, return_inverse=True)
        places = places.reshape(pairs, 2, players + 1)
        joined, before = (np.take_along_axis(places, turns + step, axis=2) for step in (1, 0))
        signs, player = np.repeat([0.5, -0.5], 2 * players), np.tile(np.arange(players), 4)
        estimators = tuple(
            csr_array((signs, (player, np.append(*ends))), shape=(players, len(members)))
            for ends in zip(joined, before, strict=True)
        )
        return cls(members, estimators)

    def shares(self, payoffs: Matrix) -> Matrix:
        """Turn payoffs, shape (coalitions, games), into Shapley values, shape (players, games)."""
        shares: Matrix = np.mean([estimator @ payoffs for estimator in self.estimators], axis=0)
        return shares


def marginal_payoffs(
    function: Callable[[Matrix], Vector], rows: Matrix, background: Matrix, members: Mask
) -> Matrix:
    """Average a function with each coalition's features from a row, and the others from the background.

    The result has shape (coalitions, rows).
    """
    payoffs = np.empty(len(members) * len(rows))
    step = max(1, BATCH_VALUES // background.size)
    for start in range(0, len(payoffs), step):
        coalition, row = np.divmod(np.arange(start, min(start + step, len(payoffs))), len(rows))
        blended = np.where(members[coalition, None], rows[row, None], background)
        outputs = function(blended.reshape(-1, rows.shape[1]))
        payoffs[start : start + step] = outputs.reshape(len(row), -1).mean(axis=1)
    return payoffs.reshape(len(members), len(rows))
