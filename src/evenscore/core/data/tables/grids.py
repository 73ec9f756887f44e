"""From a grid of text, as a CSV file or a worksheet holds it, to a table."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import polars as pl

from evenscore.core.arrays import Indices
from evenscore.core.data.names import fold_value
from evenscore.core.data.tables.notation import Notation
from evenscore.core.data.tables.table import Table, check_width
from evenscore.core.errors import InputError, listing

TOP_ROWS = 1_000
"""How many rows are looked at to find the header, the separator and the decimal mark."""


def find_header(top: Sequence[Sequence[str | None]]) -> int:
    """Return the position of the first row that is more than half full: titles above it are shorter."""
    filled = [sum(bool(cell and cell.strip()) for cell in row) for row in top]
    usual = Counter(count for count in filled if count).most_common(1)
    return next((row for row, count in enumerate(filled) if usual and 2 * count > usual[0][0]), 0)


def column_names(header: Sequence[str | None]) -> list[str]:
    """Tidy a header. A column without a name is called what pandas would call it."""
    check_width(len(header))
    names = [(cell or "").strip() or f"Unnamed: {position}" for position, cell in enumerate(header)]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(
            f"The header names {listing(repeated)} more than once. Give each column a name of its own, "
            "or pass --skip-rows if this is not the header."
        )
    return names


def text_table(cells: pl.DataFrame, notation: Notation, rows: Indices, header_line: int) -> Table:
    """Make a table of text cells, without stray spaces and blank rows."""
    cells = cells.select(pl.all().str.strip_chars().replace("", None))
    blank = cells.select(pl.all_horizontal(pl.all().is_null())).to_series()
    return Table(cells.filter(~blank), notation, rows=rows[~np.asarray(blank)], header_line=header_line)


def refuse_totals(table: Table) -> None:
    """Refuse a last row that sums up the others, which would be taken for a person."""
    cells = table.frame.row(-1)
    first = next((cell for cell in cells if cell), "")
    is_total = fold_value(first).rstrip(":") in ("total", "totals", "grand total", "sum")
    if is_total and table.frame.select(pl.sum_horizontal(pl.all() == first).sum()).item() == 1:
        raise InputError(f"The table ends with totals, in {table.place(len(table) - 1)}. Delete that row.")
