"""MLflow's ``/invocations``: a data frame in, ``{"predictions": scores}`` out."""

import csv
import io
from typing import Any

from evenscore.core.data.schema import Rows
from evenscore.core.errors import InputError

from ..deployment.batch import Batch
from .json_body import parse_json, read_fields
from .reader import BatchReader

_FORMS = ("dataframe_split", "dataframe_records", "instances", "inputs")
_SPLIT = '{"dataframe_split": {"columns": [...], "data": [[...]]}}'


def read_json(reader: BatchReader, body: bytes) -> Batch:
    """Read any of MLflow's JSON forms. Ids and groups come in its ``params``."""
    fields = read_fields(parse_json(body), one_of=_FORMS, example=_SPLIT)
    form = next(form for form in _FORMS if fields.get(form) is not None)
    rows = _split(reader, fields[form]) if form == "dataframe_split" else _rows(reader, fields[form], form)
    parameters = fields.get("params") or {}
    if not isinstance(parameters, dict):
        raise InputError('\'params\' must be an object, such as {"ids": [...], "groups": [...]}.')
    return reader.batch(rows, parameters.get("ids"), parameters.get("groups"))


def read_csv(reader: BatchReader, body: bytes) -> Batch:
    try:
        header, *lines = filter(None, csv.reader(io.StringIO(body.decode("utf-8-sig"), newline="")))
    except (ValueError, csv.Error):
        raise InputError("The body is not CSV in UTF-8, with a header.") from None
    return reader.batch(reader.binder.table(header, reader.counted(lines, "The CSV body")))


def _split(reader: BatchReader, frame: Any) -> Rows:
    fields = read_fields(frame, one_of=["data"], example=_SPLIT)
    names = fields.get("columns")
    if not isinstance(names, list | None):
        raise InputError(f"'columns' must be a list of names. Send {_SPLIT}.")
    if names is not None:
        # pandas numbers the columns of a frame that has no names.
        names = None if names == list(range(len(names))) else [str(name) for name in names]
    return reader.binder.table(names, reader.counted(fields["data"], "data"))


def _rows(reader: BatchReader, content: Any, form: str) -> Rows:
    if isinstance(content, dict):
        names = list(content)
        used = [names[place] for place in reader.binder.positions(names)]
        columns = [reader.counted(content[name], name) for name in used]
        if len(set(map(len, columns))) > 1:
            raise InputError(f"The columns of {form!r} differ in length.")
        return reader.binder.columns(columns)
    rows = reader.counted(content, form)
    return reader.binder.table(None, rows) if isinstance(rows[0], list) else reader.binder.records(rows)
