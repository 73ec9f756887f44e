"""From a grid of text, as a CSV file or a worksheet holds it, to a table."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count

import numpy as np
import polars as pl

from evenscore.core.arrays import Indices
from evenscore.core.data.names import fold_name
from evenscore.core.data.tables.notation import Notation
from evenscore.core.data.tables.table import Table, check_width
from evenscore.core.errors import InputError

TOP_ROWS = 1_000
"""How many rows are looked at to find the header, the separator and the decimal mark."""

_Row = Sequence[str | None]


def find_header(top: Sequence[_Row]) -> int:
    """Return the position of the first row that is more than half full: titles above it are shorter."""
    filled = [sum(bool(cell and cell.strip()) for cell in row) for row in top]
    usual = Counter(cells for cells in filled if cells).most_common(1)
    return next((row for row, cells in enumerate(filled) if usual and 2 * cells > usual[0][0]), 0)


@dataclass(frozen=True)
class Header:
    """A grid's column names. ``rows`` is 1, or 0 for a grid without a header."""

    names: list[str]
    copies: dict[str, tuple[str, ...]]
    rows: int
    advice: str

    @classmethod
    def of(cls, first: _Row, below: Sequence[_Row], columns: Sequence[str]) -> "Header":
        """Name the columns by ``columns``, or else by the first row."""
        check_width(len(first))
        if not columns:
            advice = (
                "The file seems to have no header: name its columns with --columns."
                if _looks_like_data(first, below)
                else "If that is not the header, give --skip-rows or --separator."
            )
            return cls(*_distinct_names(first), 1, advice)
        if len(columns) != len(first):
            raise InputError(
                f"--columns names {len(columns)} columns, and the rows have {len(first)}. Name each one in "
                "order, and check --separator."
            )
        is_header = [fold_name(cell or "") for cell in first] == list(map(fold_name, columns))
        return cls(*_distinct_names(columns), int(is_header), "")

    def table(self, cells: pl.DataFrame, notation: Notation, rows: Indices, header_line: int) -> Table:
        """Make a table without blank rows. A cell keeps its spaces, since a model may know them."""
        cells = cells.select(pl.when(pl.all().str.strip_chars() != "").then(pl.all()))
        blank = cells.select(pl.all_horizontal(pl.all().is_null())).to_series()
        return Table(
            cells.filter(~blank),
            notation,
            rows=rows[~np.asarray(blank)],
            header_line=header_line,
            copies=self.copies,
            header_advice=self.advice,
        )


def _distinct_names(header: _Row) -> tuple[list[str], dict[str, tuple[str, ...]]]:
    """Tidy a header. A column with no name, or with an earlier one's, is called what pandas would call it."""
    names = [(cell or "").strip() or f"Unnamed: {position}" for position, cell in enumerate(header)]
    taken, copies = set(names), dict[str, tuple[str, ...]]()
    for position, name in enumerate(names):
        if name in copies:
            names[position] = copy = next(f"{name}.{n}" for n in count(1) if f"{name}.{n}" not in taken)
            taken.add(copy)
            copies[name] += (copy,)
        else:
            copies[name] = ()
    return names, {name: later for name, later in copies.items() if later}


def _looks_like_data(first: _Row, below: Sequence[_Row]) -> bool:
    """Say whether most cells of the first row are numbers, or come again in their own column."""
    columns = zip(first, *(row for row in below if len(row) == len(first)), strict=True)
    numbers = Notation().parse(pl.Series(first, dtype=pl.String)).is_not_null()
    alike = sum(number or cell in rest for number, (cell, *rest) in zip(numbers, columns, strict=True))
    return 2 * alike > len(first)
