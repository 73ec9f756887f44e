"""The Open Inference Protocol (KServe v2) over HTTP, with Triton's binary tensors in requests."""

import math
import struct
from collections.abc import Callable, Sequence
from typing import Annotated, Any

import msgspec
import numpy as np
from msgspec import Meta, Struct

from evenscore.core.data.schema import Feature, Rows
from evenscore.core.errors import InputError, listing
from evenscore.core.policy.scorer import Scores

from ..deployment.batch import Batch
from ..deployment.loaded import LoadedBundle
from .json_body import parse_json, read_fields
from .reader import BatchReader
from .row_types import example_row
from .wire_format import WireFormat, WireRequest, WireTypes

MODEL_PATHS = ("/v2/models/{name}", "/v2/models/{name}/versions/{version}")

_JSON_LENGTH_HEADER = "Inference-Header-Content-Length"
_EXAMPLE = '{"inputs": [{"name", "shape", "datatype", "data"}]}'
_BOTH_CLASSES = "predict_proba"
_OUTPUT_TYPES = {
    "score": "FP64",
    "original_score": "FP64",
    "decision": "UINT8",
    "decision_before": "UINT8",
    "flagged": "BOOL",
}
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


class OutputTensor(Struct):
    name: str
    datatype: str
    shape: tuple[int, ...]
    data: list[float | bool]


class InferenceAnswer(Struct, omit_defaults=True):
    """``model_version`` is the bundle's id."""

    model_name: str
    model_version: str
    outputs: list[OutputTensor]
    id: str | None = None
    parameters: dict[str, str] = {}


def _parse_request(body: bytes, json_length: str | None) -> InferenceRequest:
    """Read a request, leaving every tensor's data as one flat list."""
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
    return request


def _unpack(tensor: InputTensor, packed: bytes) -> list[Any]:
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
    names = [feature.name for feature in reader.binder.features]
    tensors, ids, groups, by_attribute = [], None, None, {}
    for tensor in request.inputs:
        if tensor.name == "ids" and "ids" not in names:
            ids = tensor.data
        elif tensor.name == "groups" and "groups" not in names:
            groups = tensor.data
        elif tensor.name.startswith("groups.") and tensor.name not in names:
            by_attribute[tensor.name.removeprefix("groups.")] = tensor.data
        else:
            tensors.append(tensor)
    rows = _bind_matrix(reader, tensors[0]) if len(tensors) == 1 else _bind_columns(reader, tensors)
    return reader.batch(rows, ids, by_attribute or groups)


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
        self._manifest = manifest = loaded.manifest
        self._results = loaded.results
        self._reader = BatchReader(manifest, max_rows=loaded.settings.max_rows)
        # What the clients of the unmitigated model ask for.
        self._aliases = [_BOTH_CLASSES] if manifest.model.link == "logit" else ["predict"]
        if upstream_output := manifest.model.settings.get("output"):
            self._aliases.append(upstream_output)

    def read(self, request: WireRequest) -> tuple[Batch, Callable[[Scores], bytes]]:
        inference = _parse_request(request.body, request.headers.get(_JSON_LENGTH_HEADER.lower()))
        wanted, name = self._wanted(inference), request.name
        request_id = None if inference.id is None else str(inference.id)
        batch = _read_batch(self._reader, inference)
        remarks = {"warnings": " ".join(batch.warnings)} if batch.warnings else {}

        def encode(scores: Scores) -> bytes:
            outputs = [self._output(output, scores) for output in wanted]
            return msgspec.json.encode(InferenceAnswer(name, self._manifest.id, outputs, request_id, remarks))

        return batch, encode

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
        return {
            "name": name,
            "versions": [self._manifest.id],
            "platform": "evenscore",
            "inputs": [
                {"name": feature.name, "datatype": _datatype(feature), "shape": [-1, 1]}
                for feature in self._manifest.schema.features
            ],
            "outputs": [
                {"name": output, "datatype": _OUTPUT_TYPES[output], "shape": [-1, 1]}
                for output in self._results
            ],
        }

    def _wanted(self, request: InferenceRequest) -> Sequence[str]:
        """Name the outputs that were asked for, or else all of them, with the score first."""
        offered = dict.fromkeys([*self._results, *self._aliases])
        wanted = dict.fromkeys(output.name for output in request.outputs or ())
        if unknown := [name for name in wanted if name not in offered]:
            raise InputError(f"There is no output {listing(unknown)}. The outputs are {listing(offered)}.")
        return list(wanted) or self._results

    def _output(self, name: str, scores: Scores) -> OutputTensor:
        result = name if name in self._results else "score"
        values = getattr(scores, result).astype(_BINARY_TYPES[_OUTPUT_TYPES[result]])[:, None]
        if name == _BOTH_CLASSES:
            is_first = self._manifest.model.settings.get("scored_class") == 0
            values = np.hstack([values, 1 - values] if is_first else [1 - values, values])
        return OutputTensor(name, _OUTPUT_TYPES[result], values.shape, values.ravel().tolist())


def _datatype(feature: Feature) -> str:
    return "BYTES" if feature.categories is not None and feature.category_type == "text" else "FP64"
