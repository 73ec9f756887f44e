"""The one reader for users' tables."""

from evenscore.core.tables.files import TableFile
from evenscore.core.tables.sources import as_table
from evenscore.core.tables.table import Table

__all__ = ["Table", "TableFile", "as_table"]
