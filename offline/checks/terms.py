"""The amounts and price tiers that turn decisions into money."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from evenscore.core.arrays import Indices, Vector
from evenscore.core.data.groups import LARGEST_VALUE
from evenscore.core.data.names import column_name
from evenscore.core.data.tables import Table
from evenscore.core.errors import InputError

_MOST_TIERS = 20


@dataclass(frozen=True)
class LoanTerms:
    """Each row's amount, which is NaN where it is unknown, and the ascending scores that divide the tiers."""

    amount: str | None = None
    amounts: Vector | None = None
    tiers: tuple[float, ...] = ()

    @classmethod
    def read(cls, table: Table, amount: str | None, tiers: Sequence[float]) -> "LoanTerms":
        """Take ``--amount`` and ``--tiers`` as users give them."""
        name, cuts = column_name(amount, role="amount"), _cuts(tiers)
        if name is None:
            return cls(tiers=cuts)
        header = table.find(name, role="--amount")
        amounts = table.numbers(header, role="--amount")
        if np.isnan(amounts).all():
            raise InputError(f"--amount {header!r} is empty. Give a column of sums of money.")
        for row in np.flatnonzero((amounts < 0) | (amounts > LARGEST_VALUE))[:1].tolist():
            raise InputError(
                f"--amount {header!r} is {amounts[row]:g} in {table.place(row)}, which is no sum of money. "
                "Give the amounts as lent. If that stands for a missing one, name it with --missing."
            )
        return cls(header, amounts, cuts)

    def take(self, which: Indices) -> "LoanTerms":
        return self if self.amounts is None else replace(self, amounts=self.amounts[which])


def _cuts(tiers: Sequence[float]) -> tuple[float, ...]:
    remedy = "Give the scores that divide the tiers, such as 620,680,740."
    try:
        cuts = np.unique(np.asarray(() if tiers is None else tiers, dtype=float))
    except (TypeError, ValueError) as error:
        raise InputError(f"--tiers is {tiers!r}, which is not a list of numbers. {remedy}") from error
    if not np.isfinite(cuts).all() or len(cuts) >= _MOST_TIERS:
        raise InputError(f"--tiers takes up to {_MOST_TIERS - 1} finite numbers. {remedy}")
    return tuple(cuts.tolist())
