"""MLflow's ``/invocations``: a data frame in, and ``{"predictions": ...}`` out, as the original model's."""

import csv
import io
import json
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import msgspec
from msgspec import Struct

from evenscore.core.data.schema import Feature, Rows
from evenscore.core.errors import InputError
from evenscore.core.policy.scorer import Scores

from ..deployment.loaded import Batch, LoadedBundle
from .binding import Ids, Scalar, SentGroups, example_row, row_type, rows_type
from .original_outputs import Output, UpstreamSample, library_output, upstream_of
from .wire_format import BundleAnswer, Decide, WireFormat, WireRequest, WireTypes, parse_json, read_fields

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
    """One entry for each row, in the shape and of the class that the original model gives."""

    predictions: Any


class MlflowFormat(WireFormat):
    summary = "Score rows as an MLflow server"
    paths = ("/invocations",)

    def __init__(self, loaded: LoadedBundle) -> None:
        super().__init__(loaded)
        self._upstream = upstream_of(loaded, "mlflow")

    def answer(self, request: WireRequest, decide: Decide) -> bytes:
        is_csv = request.headers.get("content-type", "").startswith("text/csv")
        batch = (self._read_csv if is_csv else self._read_json)(request.body)
        if self._upstream and self.loaded.settings.shadow:
            body = request.body if batch.is_rows_only else _without_ids_and_groups(request.body)
            original = self._upstream.forward(body, "text/csv" if is_csv else "application/json")
            decide(batch)
            return original
        predictions = self._predictions  # Learning this may fail, so it comes before the decision.
        return msgspec.json.encode(Predictions(predictions(decide(batch)), **self.remarks(batch)))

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

    @cached_property
    def _predictions(self) -> Callable[[Scores], Any]:
        """Lay out scores as the original model does. If that cannot be done, each is named ``score``."""
        manifest, named = self.loaded.manifest, {}
        if self._upstream is None:
            output = library_output(manifest, both_classes=manifest.model.gives_both_classes)
        else:
            sample = UpstreamSample(self.loaded, self._upstream)
            answer = sample.answer()
            answer = answer.get("predictions", answer) if isinstance(answer, dict) else answer
            if isinstance(answer, dict):
                named = _named_outputs(sample, answer)
                return lambda scores: {name: output(scores).tolist() for name, output in named.items()}
            if isinstance(answer[0], dict):
                output = None
                named = _named_outputs(
                    sample, {name: [row.get(name) for row in answer] for name in answer[0]}
                )
            else:
                output = sample.output("predictions", answer)
        if output:
            return lambda scores: output(scores).tolist()
        return lambda scores: _records(named or {"score": lambda scores: scores.score}, scores)

    def _read_json(self, body: bytes | bytearray) -> Batch:
        """Read any of MLflow's JSON forms. Ids and groups come in its ``params``."""
        document = _as_dict(self.typed(body))
        fields = read_fields(document or parse_json(body), one_of=_FORMS, example=_SPLIT)
        form = next(form for form in _FORMS if fields.get(form) is not None)
        if form == "dataframe_split":
            rows = self._split(_as_dict(fields[form]))
        elif form == "dataframe_records" and document:
            rows = self.reader.binder.typed(fields[form])
        else:
            rows = self._rows(fields[form], form)
        parameters = _as_dict(fields.get("params")) or {}
        if not isinstance(parameters, dict):
            raise InputError('\'params\' must be an object, such as {"ids": [...], "groups": [...]}.')
        return self.reader.batch(rows, parameters.get("ids"), parameters.get("groups"))

    def _read_csv(self, body: bytes | bytearray) -> Batch:
        try:
            header, *lines = filter(None, csv.reader(io.StringIO(body.decode("utf-8-sig"), newline="")))
        except (ValueError, csv.Error):
            raise InputError("The body is not CSV in UTF-8, with a header.") from None
        return self.reader.batch(self.reader.binder.table(header, self.reader.counted(lines, "The CSV body")))

    def _split(self, frame: Any) -> Rows:
        fields = read_fields(frame, one_of=["data"], example=_SPLIT)
        names = fields.get("columns")
        if not isinstance(names, list | None):
            raise InputError(f"'columns' must be a list of names. Send {_SPLIT}.")
        if names is not None:
            # pandas numbers the columns of a frame that has no names.
            names = None if names == list(range(len(names))) else [str(name) for name in names]
        return self.reader.binder.table(names, self.reader.counted(fields["data"], "data"))

    def _rows(self, content: Any, form: str) -> Rows:
        binder = self.reader.binder
        if isinstance(content, dict):
            names = list(content)
            used = [names[place] for place in binder.positions(names)]
            columns = [self.reader.counted(content[name], name) for name in used]
            if len(set(map(len, columns))) > 1:
                raise InputError(f"The columns of {form!r} differ in length.")
            return binder.columns(columns)
        rows = self.reader.counted(content, form)
        return binder.table(None, rows) if isinstance(rows[0], list) else binder.records(rows)


def _named_outputs(sample: UpstreamSample, columns: dict[str, Any]) -> dict[str, Output]:
    return {name: output for name, cells in columns.items() if (output := sample.output(name, cells))}


def _records(outputs: dict[str, Output], scores: Scores) -> list[dict[str, Any]]:
    columns = [output(scores).tolist() for output in outputs.values()]
    return [dict(zip(outputs, row, strict=True)) for row in zip(*columns, strict=True)]


def _without_ids_and_groups(body: bytes | bytearray) -> bytes:
    """Leave out what is for the monitor alone. The standard library keeps a NaN as it was sent."""
    fields = read_fields(parse_json(body), one_of=_FORMS, example=_SPLIT)
    if others := {key: value for key, value in fields.pop("params").items() if key not in ("ids", "groups")}:
        fields["params"] = others
    return json.dumps(fields).encode()


def _as_dict(part: Any) -> Any:
    return msgspec.structs.asdict(part) if isinstance(part, Struct) else part
