"""JSON files of records: one object to a line, or an array of objects."""

import json
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from evenscore.core.data.tables.notation import Notation
from evenscore.core.data.tables.streams import open_text
from evenscore.core.data.tables.table import Table, check_width
from evenscore.core.errors import InputError

_CHUNK_CELLS = 200_000


def read_json_records(path: Path, *, encoding: str, decimal: str | None) -> Iterator[Table]:
    """Read the file twice, since a key may first appear on its last line."""
    keys: dict[str, Any] = {}
    for _, record in _records(path, encoding):
        keys.update(record)
        check_width(len(keys))
    if keys and all(isinstance(value, dict | list) for value in keys.values()):
        raise InputError(
            f"{path} holds columns or nested data, and not one object for each row. "
            "From pandas, write it with to_json(orient='records')."
        )
    records = _records(path, encoding)
    notation = Notation(decimal, thousands=True) if decimal else Notation()
    while keys and (chunk := list(islice(records, _CHUNK_CELLS // len(keys)))):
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
