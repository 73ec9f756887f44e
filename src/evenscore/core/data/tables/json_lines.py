"""JSON Lines files: one object to a line."""

import json
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from evenscore.core.data.tables.delimited import open_text
from evenscore.core.data.tables.notation import Notation
from evenscore.core.data.tables.table import Table, check_width
from evenscore.core.errors import InputError

_CHUNK_CELLS = 200_000


def read_json_lines(path: Path, *, encoding: str, decimal: str | None) -> Iterator[Table]:
    """Read the file twice, since a key may first appear on its last line."""
    keys: dict[str, Any] = {}
    for _, record in _records(path, encoding):
        keys.update(record)
        check_width(len(keys))
    records = _records(path, encoding)
    notation = Notation(decimal, thousands=True) if decimal else Notation()
    while keys and (chunk := list(islice(records, _CHUNK_CELLS // len(keys)))):
        cells = {key: [_text(record.get(key)) for _, record in chunk] for key in keys}
        frame = pl.DataFrame(cells, dict.fromkeys(keys, pl.String))
        yield Table(frame, notation, rows=np.array([line for line, _ in chunk]))


def _records(path: Path, encoding: str) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield each line's number and object, with numbers as they are spelled."""

    def once_each(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(record := dict(pairs)) < len(pairs):
            raise ValueError("a key is repeated")
        return record

    decoder = json.JSONDecoder(
        parse_float=str, parse_int=str, parse_constant=str, object_pairs_hook=once_each
    )
    with open_text(path, encoding) as file:
        for number, line in enumerate(file, start=1):
            if line.strip():
                try:
                    record = decoder.decode(line)
                    if not isinstance(record, dict):
                        raise ValueError("it is another kind of value")
                except (ValueError, RecursionError) as error:
                    raise InputError(
                        f"Line {number} of {path} is not a JSON object: {getattr(error, 'msg', error)}. "
                        "Write each row as one object, on a line of its own."
                    ) from error
                yield number, record


def _text(value: object) -> str | None:
    return value if value is None or isinstance(value, str) else json.dumps(value)
