"""Parquet files, and folders of them."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow.dataset
import pyarrow.parquet

from evenscore.core.data.tables.table import Table, check_width

_CHUNK_CELLS = 1_000_000


def read_parquet(path: Path) -> Iterator[Table]:
    """Read files in order of name. A folder named ``key=value`` adds a column that its files lack."""
    dataset = pyarrow.dataset.dataset(path, format="parquet")
    if not any(f"/{name}=" in file for name in dataset.schema.names for file in dataset.files[:1]):
        dataset = pyarrow.dataset.dataset(path, format="parquet", partitioning="hive")
    schema = pl.DataFrame(dataset.schema.empty_table()).schema
    check_width(len(schema))
    done = 0
    for fragment in sorted(dataset.get_fragments(), key=lambda fragment: fragment.path):
        keys = pyarrow.dataset.get_partition_keys(fragment.partition_expression)
        with pyarrow.parquet.ParquetFile(fragment.path, buffer_size=1 << 16, pre_buffer=False) as file:
            for batch in file.iter_batches(_CHUNK_CELLS // len(schema)):
                frame = pl.DataFrame(batch).with_columns(
                    pl.lit(value).alias(key) for key, value in keys.items()
                )
                frame = frame.select(pl.selectors.by_name(schema.names())).cast(schema)
                yield Table(frame, rows=np.arange(done + 1, done + 1 + len(frame)))
                done += len(frame)
