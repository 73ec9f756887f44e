"""The one reader for users' tables."""

from evenscore.core.data.tables.files import TableFile, as_table
from evenscore.core.data.tables.table import Table

__all__ = ["Table", "TableFile", "as_table"]
