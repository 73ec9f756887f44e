"""Files that name their own columns: Parquet, Feather, Stata, SAS and JSON."""

import json
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from evenscore.core.data.tables.cells import Notation
from evenscore.core.data.tables.delimited import open_text
from evenscore.core.data.tables.table import Table, check_width
from evenscore.core.errors import InputError
from evenscore.core.extras import import_extra
from evenscore.core.options import ReadOptions

_PARQUET_CELLS = 1_000_000
_JSON_CELLS = 200_000


def read_parquet(path: Path, options: ReadOptions) -> Iterator[Table]:
    """Read files in order of name. A folder named ``key=value`` adds a column that its files lack."""
    import pyarrow.dataset  # It imports pandas.
    import pyarrow.parquet

    dataset = pyarrow.dataset.dataset(path, format="parquet")
    if not any(f"/{name}=" in file for name in dataset.schema.names for file in dataset.files[:1]):
        dataset = pyarrow.dataset.dataset(path, format="parquet", partitioning="hive")
    schema = pl.DataFrame(dataset.schema.empty_table()).schema
    check_width(len(schema))
    done = 0
    for fragment in sorted(dataset.get_fragments(), key=lambda fragment: fragment.path):
        keys = pyarrow.dataset.get_partition_keys(fragment.partition_expression)
        with pyarrow.parquet.ParquetFile(fragment.path, buffer_size=1 << 16, pre_buffer=False) as file:
            for batch in file.iter_batches(_PARQUET_CELLS // len(schema)):
                frame = pl.DataFrame(batch).with_columns(
                    pl.lit(value).alias(key) for key, value in keys.items()
                )
                frame = frame.select(pl.selectors.by_name(schema.names())).cast(schema)
                yield Table(frame, rows=np.arange(done + 1, done + 1 + len(frame)))
                done += len(frame)


def read_feather(path: Path, options: ReadOptions) -> Iterator[Table]:
    import pyarrow.feather

    yield Table(pl.DataFrame(pyarrow.feather.read_table(path)))


def read_stata(path: Path, options: ReadOptions) -> Iterator[Table]:
    import pandas as pd

    yield Table(pl.from_pandas(pd.read_stata(path)))


def read_sas(path: Path, options: ReadOptions) -> Iterator[Table]:
    """pandas would misread the zeros in a transport file, and cannot open a recent one."""
    readstat = import_extra("pyreadstat", extra="sas")
    read = readstat.read_xport if path.suffix.lower() == ".xpt" else readstat.read_sas7bdat
    try:
        frame, _ = read(path, output_format="polars")
    except (readstat.ReadstatError, readstat.PyreadstatError) as error:
        raise InputError(f"{path} cannot be read: {error}. Export it again.") from error
    yield Table(frame)


def read_json_records(path: Path, options: ReadOptions) -> Iterator[Table]:
    """Read the file twice, since a key may first appear on its last line."""
    keys: dict[str, Any] = {}
    for _, record in _records(path, options.encoding):
        keys.update(record)
        check_width(len(keys))
    if keys and all(isinstance(value, dict | list) for value in keys.values()):
        raise InputError(
            f"{path} holds columns or nested data, and not one object for each row. "
            "From pandas, write it with to_json(orient='records')."
        )
    records = _records(path, options.encoding)
    notation = Notation(options.decimal, thousands=True) if options.decimal else Notation()
    while keys and (chunk := list(islice(records, _JSON_CELLS // len(keys)))):
        cells = {key: [_text(record.get(key)) for _, record in chunk] for key in keys}
        frame = pl.DataFrame(cells, dict.fromkeys(keys, pl.String))
        yield Table(frame, notation, rows=np.array([line for line, _ in chunk]))


def _records(path: Path, encoding: str) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield each object with its line, or its place in the array, with numbers as they are spelled."""

    def once_each(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(record := dict(pairs)) < len(pairs):
            raise ValueError("a key is repeated")
        return record

    decoder = json.JSONDecoder(
        parse_float=str, parse_int=str, parse_constant=str, object_pairs_hook=once_each
    )
    with open_text(path, encoding) as file:
        lines = ((number, line) for number, line in enumerate(file, start=1) if line.strip())
        for position, (number, line) in enumerate(lines):
            is_array = position == 0 and line.lstrip().startswith("[")
            try:
                records = decoder.decode(line + file.read()) if is_array else [decoder.decode(line)]
                if not all(isinstance(record, dict) for record in records):
                    raise ValueError("it holds another kind of value")
            except (ValueError, RecursionError) as error:
                fault = (
                    f"{path} is not an array of JSON objects"
                    if is_array
                    else f"Line {number} of {path} is not a JSON object"
                )
                raise InputError(
                    f"{fault}: {error if is_array else getattr(error, 'msg', error)}. "
                    "Write each row as one object, in an array or on a line of its own."
                ) from error
            yield from enumerate(records, start=1 if is_array else number)


def _text(value: object) -> str | None:
    return value if value is None or isinstance(value, str) else json.dumps(value)
