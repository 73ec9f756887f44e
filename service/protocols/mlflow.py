"""MLflow's ``/invocations``: a data frame in, ``{"predictions": scores}`` out."""

import csv
import io
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Struct

from evenscore.core.data.schema import Feature, Rows
from evenscore.core.errors import InputError
from evenscore.core.policy.scorer import Scores

from ..deployment.batch import Batch
from ..deployment.loaded import LoadedBundle
from .json_body import parse_json, read_fields
from .reader import BatchReader
from .row_types import Ids, Scalar, SentGroups, bind_typed, example_row, row_type, rows_type
from .wire_format import BundleAnswer, WireFormat, WireRequest, WireTypes

_FORMS = ("dataframe_split", "dataframe_records", "instances", "inputs")
_SPLIT = '{"dataframe_split": {"columns": [...], "data": [[...]]}}'


class SplitFrame(Struct, forbid_unknown_fields=True):
    """A frame as pandas writes it with ``orient="split"``."""

    data: list[list[Scalar]]
    columns: list[Scalar] | None = None
    index: list[Scalar] | None = None


class InvocationParameters(Struct, forbid_unknown_fields=True):
    ids: Ids | None = None
    groups: SentGroups | None = None


class Predictions(BundleAnswer):
    """One score for each row, in order."""

    predictions: list[float]


class MlflowFormat(WireFormat):
    summary = "Score rows as an MLflow server"
    paths = ("/invocations",)

    def __init__(self, loaded: LoadedBundle) -> None:
        super().__init__(loaded)
        self._reader = BatchReader(loaded.manifest, max_rows=loaded.settings.max_rows)
        types = self.types(loaded.manifest.schema.features, loaded.settings.max_rows)
        self._typed = msgspec.json.Decoder(types.request)

    def read(self, request: WireRequest) -> tuple[Batch, Callable[[Scores], bytes]]:
        is_csv = request.headers.get("content-type", "").startswith("text/csv")
        batch = _read_csv(self._reader, request.body) if is_csv else self._read_json(request.body)
        remarks = self.remarks(batch)
        return batch, lambda scores: msgspec.json.encode(Predictions(scores.score.tolist(), **remarks))

    @classmethod
    def types(cls, features: Sequence[Feature], max_rows: int) -> WireTypes:
        unnamed = list[list[Scalar] | dict[str, Scalar]] | dict[str, list[Scalar]]
        forms = (SplitFrame, rows_type(row_type(tuple(features)), max_rows), unnamed, unnamed)
        fields = {**dict(zip(_FORMS, forms, strict=True)), "params": InvocationParameters}
        request = msgspec.defstruct(
            "Invocation",
            [(name, kind | None, None) for name, kind in fields.items()],
            forbid_unknown_fields=True,
        )
        return WireTypes(request, Predictions, {"dataframe_records": [example_row(features)]})

    def _read_json(self, body: bytes) -> Batch:
        """Read any of MLflow's JSON forms. Ids and groups come in its ``params``."""
        document = None
        with suppress(msgspec.DecodeError, UnicodeError):
            document = _as_dict(self._typed.decode(body))
        fields = read_fields(document or parse_json(body), one_of=_FORMS, example=_SPLIT)
        form = next(form for form in _FORMS if fields.get(form) is not None)
        if form == "dataframe_split":
            rows = _split(self._reader, _as_dict(fields[form]))
        elif form == "dataframe_records" and document:
            rows = bind_typed(self._reader.binder, fields[form])
        else:
            rows = _rows(self._reader, fields[form], form)
        parameters = _as_dict(fields.get("params")) or {}
        if not isinstance(parameters, dict):
            raise InputError('\'params\' must be an object, such as {"ids": [...], "groups": [...]}.')
        return self._reader.batch(rows, parameters.get("ids"), parameters.get("groups"))


def _as_dict(part: Any) -> Any:
    return msgspec.structs.asdict(part) if isinstance(part, Struct) else part


def _read_csv(reader: BatchReader, body: bytes) -> Batch:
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
