"""The Open Inference Protocol (KServe v2) over HTTP, with Triton's binary tensors in requests."""

import json
import math
import struct
from collections.abc import Sequence
from functools import cached_property
from operator import attrgetter
from typing import Annotated, Any

import msgspec
import numpy as np
from msgspec import Meta, Struct

from evenscore.core.data.schema import Feature, Rows
from evenscore.core.errors import InputError, listing
from evenscore.core.models.adapters.remote import RemoteModel
from evenscore.core.models.upstream.endpoint import RowsRefusedError
from evenscore.core.policy.scorer import Scores

from ..deployment.loaded import Batch, LoadedBundle
from .binding import example_row
from .original_outputs import Output, UpstreamSample, library_output, upstream_of
from .wire_format import BatchReader, Decide, WireFormat, WireRequest, WireTypes, parse_json, read_fields

MODEL_PATHS = ("/v2/models/{name}", "/v2/models/{name}/versions/{version}")

_JSON_LENGTH_HEADER = "Inference-Header-Content-Length"
_EXAMPLE = '{"inputs": [{"name", "shape", "datatype", "data"}]}'
_OUTPUT_TYPES = {"decision": "UINT8", "decision_before": "UINT8", "flagged": "BOOL"}  # The rest are FP64.
_BINARY_TYPES = {
    "BOOL": "?",
    **{f"UINT{bits}": f"<u{bits // 8}" for bits in (8, 16, 32, 64)},
    **{f"INT{bits}": f"<i{bits // 8}" for bits in (8, 16, 32, 64)},
    **{f"FP{bits}": f"<f{bits // 8}" for bits in (16, 32, 64)},
}


class TensorParameters(Struct):
    binary_data_size: Annotated[int, Meta(ge=0)] | None = None


class InputTensor(Struct):
    name: str
    shape: Annotated[list[Annotated[int, Meta(ge=1)]], Meta(min_length=1, max_length=2)]
    datatype: str
    data: list[Any] = []
    parameters: TensorParameters | None = None


class RequestedOutput(Struct):
    name: str


class InferenceRequest(Struct):
    inputs: Annotated[list[InputTensor], Meta(min_length=1)]
    id: str | int | None = None
    outputs: list[RequestedOutput] | None = None


class OutputTensor(Struct, omit_defaults=True):
    name: str
    datatype: str
    shape: tuple[int, ...] = ()
    data: list[Any] = []
    parameters: dict[str, Any] | None = None


class InferenceAnswer(Struct, omit_defaults=True):
    """``model_version`` is the bundle's id."""

    model_name: str
    model_version: str
    outputs: list[OutputTensor]
    id: str | None = None
    parameters: dict[str, Any] = {}


class _Offer(Struct):
    """The outputs that a client may ask for by name, and what it gets when it names none."""

    outputs: dict[str, tuple[OutputTensor, Output]]
    usual: list[str]
    parameters: dict[str, Any] = {}


def _parse_request(
    body: bytes | bytearray, json_length: str | None
) -> tuple[dict[str, Any], InferenceRequest]:
    """Give a request's JSON, and the request with every tensor's data as one flat list."""
    try:
        offset = len(body) if json_length is None else int(json_length)
    except ValueError:
        raise InputError(f"{_JSON_LENGTH_HEADER} must be a number of bytes.") from None
    fields = read_fields(parse_json(body[:offset]), one_of=["inputs"], example=_EXAMPLE)
    try:
        request = msgspec.convert(fields, InferenceRequest, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"{error}. Send {_EXAMPLE}.") from None
    for tensor in request.inputs:
        if size := tensor.parameters and tensor.parameters.binary_data_size:
            tensor.data = _unpack(tensor, body[offset : offset + size])
            offset += size
        elif set(map(type, tensor.data)) == {list}:
            if len(set(map(len, tensor.data))) > 1:
                raise InputError(f"The rows of the input {tensor.name!r} differ in length.")
            tensor.data = [cell for row in tensor.data for cell in row]
        if len(tensor.data) != math.prod(tensor.shape):
            raise InputError(
                f"The input {tensor.name!r} has {len(tensor.data):,} values, but the shape {tensor.shape}."
            )
    return fields, request


def _unpack(tensor: InputTensor, packed: bytes | bytearray) -> list[Any]:
    try:
        if tensor.datatype != "BYTES":
            return list(np.frombuffer(packed, _BINARY_TYPES[tensor.datatype]).tolist())
        texts, offset = [], 0
        while offset < len(packed):
            (length,) = struct.unpack_from("<I", packed, offset)
            texts.append(struct.unpack_from(f"{length}s", packed, offset + 4)[0].decode())
            offset += 4 + length
        return texts
    except (KeyError, ValueError, struct.error):
        raise InputError(f"The binary data of the input {tensor.name!r} does not fit its datatype.") from None


def _read_batch(reader: BatchReader, request: InferenceRequest) -> Batch:
    """Bind one tensor for each feature, or a single tensor that holds them all in order."""
    tensors = [tensor for tensor in request.inputs if not _is_for_monitor(reader, tensor.name)]
    others = {tensor.name: tensor.data for tensor in request.inputs if _is_for_monitor(reader, tensor.name)}
    ids, groups = others.pop("ids", None), others.pop("groups", None)
    by_attribute = {name.removeprefix("groups."): data for name, data in others.items()}
    rows = _bind_matrix(reader, tensors[0]) if len(tensors) == 1 else _bind_columns(reader, tensors)
    return reader.batch(rows, ids, by_attribute or groups)


def _is_for_monitor(reader: BatchReader, name: str) -> bool:
    is_reserved = name in ("ids", "groups") or name.startswith("groups.")
    return is_reserved and all(feature.name != name for feature in reader.binder.features)


def _bind_columns(reader: BatchReader, tensors: list[InputTensor]) -> Rows:
    used = [tensors[place] for place in reader.binder.positions([tensor.name for tensor in tensors])]
    count = used[0].shape[0]
    for tensor in used:
        if tensor.shape not in ([count], [count, 1]):
            raise InputError(f"The input {tensor.name!r} must have the shape [{count}] or [{count}, 1].")
    return reader.binder.columns([reader.counted(tensor.data, tensor.name) for tensor in used])


def _bind_matrix(reader: BatchReader, tensor: InputTensor) -> Rows:
    features = reader.binder.features
    width = len(features)
    if width > 1 and tensor.shape[-1] != width:
        raise InputError(
            f"A single input must have the shape [rows, {width}], for {listing(f.name for f in features)}. "
            "Or send one input for each feature."
        )
    worded = [feature.name for feature in features if _datatype(feature) == "BYTES"]
    if worded and tensor.datatype != "BYTES":
        raise InputError(f"The categories of {listing(worded)} are text, not codes. Send them as BYTES.")
    reader.counted(tensor.data[::width], tensor.name)
    return reader.binder.flat(tensor.data)


class InferenceFormat(WireFormat):
    summary = "Score rows by the Open Inference Protocol"
    paths = tuple(f"{path}/infer" for path in MODEL_PATHS)

    def __init__(self, loaded: LoadedBundle) -> None:
        super().__init__(loaded)
        self._manifest, self._upstream = loaded.manifest, upstream_of(loaded, "oip")

    def answer(self, request: WireRequest, decide: Decide) -> bytes:
        fields, inference = _parse_request(request.body, request.headers.get(_JSON_LENGTH_HEADER.lower()))
        batch = _read_batch(self.reader, inference)
        wanted = list(dict.fromkeys(output.name for output in inference.outputs or ()))
        if self._upstream and self.loaded.settings.shadow and set(wanted).isdisjoint(self.loaded.results):
            is_plain = batch.is_rows_only and b'"binary_data' not in request.body
            body = request.body if is_plain else self._for_upstream(fields, inference)
            original = self._upstream.forward(body, "application/json")
            decide(batch)
            return original
        offer = self._offer
        if unknown := [name for name in wanted or offer.usual if name not in offer.outputs]:
            raise InputError(
                f"There is no output {listing(unknown)}. The outputs are {listing(offer.outputs)}."
            )
        scores = decide(batch)
        outputs = [_filled(*offer.outputs[name], scores) for name in wanted or offer.usual]
        request_id = None if inference.id is None else str(inference.id)
        parameters = offer.parameters | ({"warnings": " ".join(batch.warnings)} if batch.warnings else {})
        return msgspec.json.encode(
            InferenceAnswer(request.name, self._manifest.id, outputs, request_id, parameters)
        )

    @classmethod
    def types(cls, features: Sequence[Feature], max_rows: int) -> WireTypes:
        inputs = [
            {
                "name": name,
                "shape": [1],
                "datatype": "BYTES" if isinstance(cell, str) else "FP64",
                "data": [cell],
            }
            for name, cell in example_row(features).items()
        ]
        return WireTypes(InferenceRequest, InferenceAnswer, {"inputs": inputs})

    def metadata(self, name: str) -> dict[str, Any]:
        """Describe the model as the upstream does, or else by the bundle's features."""
        if self._upstream and (described := self._upstream.metadata).get("inputs"):
            return described | {"name": name}
        offer, no_scores = self._offer, Scores(*np.zeros((2, 0)), *np.zeros((3, 0), bool))
        outputs = [_filled(*offer.outputs[name], no_scores) for name in offer.usual]
        return {
            "name": name,
            "versions": [self._manifest.id],
            "platform": "evenscore",
            "inputs": [
                {"name": feature.name, "datatype": _datatype(feature), "shape": [-1, 1]}
                for feature in self._manifest.schema.features
            ],
            "outputs": [
                {"name": output.name, "datatype": output.datatype, "shape": [-1, *output.shape[1:]]}
                for output in outputs
            ],
        }

    @cached_property
    def _offer(self) -> _Offer:
        """Offer evenscore's own outputs, those of the model's library, and the upstream's."""
        model, results = self._manifest.model, self.loaded.results
        outputs = {name: _column(name, attrgetter(name)) for name in results}
        if model.link == "logit" and (both := library_output(self._manifest, both_classes=True)):
            outputs["predict_proba"] = _column("predict_proba", both)
        if not model.gives_both_classes and (one := library_output(self._manifest, both_classes=False)):
            outputs["predict"] = _column("predict", one)
        if self._upstream:
            return _upstream_offer(UpstreamSample(self.loaded, self._upstream), self._upstream, outputs)
        own = "predict_proba" if model.gives_both_classes else "predict"
        if own not in outputs:
            return _Offer(outputs, results)
        # Many clients read the first output, so that is the model's own unless ``score`` is the same.
        is_score = own == "predict" and (model.link != "logit" or model.scored_class == 1)
        return _Offer(outputs, [*results, own] if is_score else [own, *results])

    def _for_upstream(self, fields: dict[str, Any], request: InferenceRequest) -> bytes:
        """Write a request as JSON alone, with no ids or groups. The standard library keeps a NaN as it is."""
        inputs = [
            _not_binary(sent) | {"data": tensor.data}
            for sent, tensor in zip(fields["inputs"], request.inputs, strict=True)
            if not _is_for_monitor(self.reader, tensor.name)
        ]
        outputs = {"outputs": list(map(_not_binary, fields["outputs"]))} if request.outputs else {}
        return json.dumps(_not_binary(fields) | {"inputs": inputs} | outputs).encode()


def _not_binary(part: dict[str, Any]) -> dict[str, Any]:
    if not isinstance(given := part.get("parameters"), dict):
        return part
    return part | {"parameters": {key: given[key] for key in given if not key.startswith("binary_data")}}


def _upstream_offer(
    sample: UpstreamSample, upstream: RemoteModel, own: dict[str, tuple[OutputTensor, Output]]
) -> _Offer:
    """Learn the outputs that the upstream gives unasked, and the one that the bundle was fitted to."""
    outputs = {name: offered for name, offered in own.items() if name != "predict"}  # Its may be labels.

    def learn(answer: Any) -> list[str]:
        learnt = {}
        for tensor in msgspec.convert(answer["outputs"], list[OutputTensor]):
            cells = np.array(tensor.data, dtype=object).reshape(tensor.shape)
            if output := sample.output(tensor.name, cells):
                learnt[tensor.name] = tensor, output
        outputs.update(learnt)
        return list(learnt)

    fitted = learn(sample.answer(upstream.endpoint.output)) if upstream.endpoint.output else []
    try:
        answer = sample.answer()
    except RowsRefusedError:  # It must be told which output to give.
        return _Offer(outputs, fitted or ["score"])
    return _Offer(outputs, learn(answer) or ["score"], answer.get("parameters") or {})


def _column(name: str, output: Output) -> tuple[OutputTensor, Output]:
    kind = _BINARY_TYPES[datatype := _OUTPUT_TYPES.get(name, "FP64")]
    return OutputTensor(name, datatype), lambda scores: np.column_stack([output(scores).astype(kind)])


def _filled(tensor: OutputTensor, output: Output, scores: Scores) -> OutputTensor:
    cells = output(scores)
    return msgspec.structs.replace(tensor, shape=cells.shape, data=cells.ravel().tolist())


def _datatype(feature: Feature) -> str:
    return "BYTES" if feature.categories is not None and feature.category_type == "text" else "FP64"
