"""Recorded decisions, read as scores of 1 and 0."""

from dataclasses import dataclass

import polars as pl

from evenscore.core.arrays import Vector
from evenscore.core.data.names import find_value, meaning
from evenscore.core.data.tables import Table
from evenscore.core.errors import InputError, listing


@dataclass(frozen=True)
class RecordedDecisions:
    """A column, and its values that mean "selected". With none given, it must hold yes and no."""

    column: str
    selected: tuple[str, ...] = ()

    @property
    def origin(self) -> dict[str, str]:
        """Say what was audited, for a report's provenance."""
        return {"decision": self.column} | ({"selected": ", ".join(self.selected)} if self.selected else {})

    def read(self, table: Table) -> Vector:
        """Return 1 for each person who was selected, 0 for the others, and NaN where the cell is empty."""
        decisions = table.classes(self.column, role="--decision").replace("NA", None)
        values = decisions.drop_nulls().unique().sort().to_list()
        if not values:
            raise InputError(f"--decision {self.column!r} is empty. Give the column of decisions.")
        if not self.selected and not set(map(meaning, values)) <= {0.0, 1.0}:
            raise InputError(
                f"Say with --selected which values of {self.column!r} mean that a person was selected. "
                f"Its values are {listing(values)}."
            )
        if absent := [wanted for wanted in self.selected if find_value(wanted, values) is None]:
            raise InputError(
                f"--selected names {listing(absent)}, and the values of {self.column!r} are "
                f"{listing(values)}."
            )
        chosen = {find_value(wanted, values) for wanted in self.selected or ["yes"]}
        scores = {value: float(value in chosen) for value in values}
        return decisions.replace_strict(scores, default=None, return_dtype=pl.Float64).to_numpy()
