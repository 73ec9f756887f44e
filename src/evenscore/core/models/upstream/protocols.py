"""How rows are sent to a model server, and where the scores are in its answer."""

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import numpy as np
from msgspec import Struct

from evenscore.core.arrays import Matrix
from evenscore.core.data.schema import Feature
from evenscore.core.errors import InputError, listing
from evenscore.core.models.inputs import decode_column

ProtocolName: TypeAlias = Literal["oip", "mlflow", "json"]
Columns: TypeAlias = dict[str, list[Any]]

_SCORE_NAMES = ("scores", "probabilities", "predict_proba", "predictions", "score", "probability")


class Tensor(Struct, frozen=True):
    """An input, as an Open Inference Protocol server declares it."""

    name: str
    datatype: str
    shape: tuple[int, ...] = (-1,)


def protocol_of(url: str) -> ProtocolName:
    path = url.partition("?")[0].rstrip("/")
    if "/v2/models/" in path and path.endswith("/infer"):
        return "oip"
    return "mlflow" if path.endswith("/invocations") else "json"


def json_columns(features: Sequence[Feature], values: Matrix, unseen: Sequence[str]) -> Columns:
    """Decode rows for JSON. Whole numbers go as integers, which typed servers take for either type."""
    return {
        feature.name: [
            int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 2**53 else value
            for value in decode_column(feature, column, unseen, None).tolist()
        ]
        for feature, column in zip(features, values.T, strict=True)
    }


def mlflow_request(columns: Columns) -> dict[str, Any]:
    return {"dataframe_split": {"columns": list(columns), "data": list(zip(*columns.values(), strict=True))}}


def json_request(columns: Columns, field: str) -> dict[str, Any]:
    return {field: [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]}


def oip_request(columns: Columns, declared: Sequence[Tensor], output: str | None) -> dict[str, Any]:
    """Send one matrix to a server that declares one input, and otherwise a tensor for each feature."""
    rows = len(next(iter(columns.values())))
    request: dict[str, Any] = {"outputs": [{"name": output}]} if output else {}
    if len(declared) == 1 and len(columns) > 1:
        data = [value for row in zip(*columns.values(), strict=True) for value in row]
        matrix = {"name": declared[0].name, "datatype": declared[0].datatype, "shape": [rows, len(columns)]}
        return request | {"inputs": [matrix | {"data": data}]}
    by_name, inputs = {tensor.name: tensor for tensor in declared}, []
    for name, data in columns.items():
        is_text = any(isinstance(value, str) for value in data)
        tensor = by_name.get(name, Tensor(name, "BYTES" if is_text else "FP64"))
        shape = [rows, 1][: len(tensor.shape)]
        parameters = {"content_type": "str"} if tensor.datatype == "BYTES" else {}
        inputs.append(
            {
                "name": name,
                "datatype": tensor.datatype,
                "shape": shape,
                "data": data,
                "parameters": parameters,
            }
        )
    return request | {"inputs": inputs, "parameters": {"content_type": "pd"}}


def oip_scores(answer: Any, output: str | None) -> Any:
    tensor = _pick({tensor["name"]: tensor for tensor in answer["outputs"]}, output)
    return np.reshape(tensor["data"], tensor["shape"])


def json_scores(answer: Any, output: str | None) -> Any:
    """Find the scores in a list, in an object that holds a list, or in a list of objects."""
    if isinstance(answer, dict):
        is_wrapped = "predictions" in answer and output not in answer and output is not None
        return json_scores(answer["predictions"] if is_wrapped else _pick(answer, output), output)
    return [_pick(row, output) if isinstance(row, dict) else row for row in answer]


def _pick(fields: dict[str, Any], wanted: str | None) -> Any:
    if wanted is None and len(fields) == 1:
        return next(iter(fields.values()))
    for name in (wanted,) if wanted else _SCORE_NAMES:
        if name in fields:
            return fields[name]
    raise InputError(
        f"Its answer has {listing(fields)}. Name the one with the scores with --upstream-output."
    )
