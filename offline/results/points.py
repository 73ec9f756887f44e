"""A points table as a file for spreadsheets and decision engines."""

import msgspec
import polars as pl

from evenscore.core.data.tables.writing import spreadsheet_safe
from evenscore.offline.checks.results import PointsTable

POINTS_FILE = "points.csv"


def points_columns(table: PointsTable) -> pl.DataFrame:
    """Give a column for each field of the lines. Those for slopes are left out if there is none."""
    frame = pl.DataFrame(msgspec.to_builtins(table.rows), infer_schema_length=None)
    sloped = any(row.per_unit or row.original_per_unit for row in table.rows)
    return frame if sloped else frame.drop("original_per_unit", "per_unit")


def points_csv(table: PointsTable) -> bytes:
    return spreadsheet_safe(points_columns(table)).write_csv().encode()
