"""How rows are sent to a model server, and where the scores are in its answer."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from msgspec import Raw, Struct

from evenscore.core.arrays import Matrix, Vector
from evenscore.core.data.names import find_rewritten_name
from evenscore.core.data.schema import Feature
from evenscore.core.errors import InputError, listing
from evenscore.core.models.features import decode_column
from evenscore.core.models.upstream.endpoint import ProtocolName, RowsRefusedError

JsonColumns: TypeAlias = dict[str, list[Any]]

_SCORE_NAMES = ("scores", "probabilities", "predict_proba", "predictions", "score", "probability")
_NAN = Raw(b"NaN")  # This is not JSON, but it is how Triton takes a missing number.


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


def json_columns(features: Sequence[Feature], values: Matrix, unseen: Sequence[str]) -> JsonColumns:
    """Decode rows for JSON. Unless a column holds floats, whole numbers go as integers."""

    def cells(feature: Feature, column: Vector) -> list[Any]:
        decoded = decode_column(feature, column, unseen, None).tolist()
        if feature.categories is not None:
            return list(decoded)
        keeps_floats = feature.takes.dtype.lower().startswith(("float", "double"))
        numbers = (each if keeps_floats or each % 1 or abs(each) >= 2**53 else int(each) for each in decoded)
        return [None if each != each else each for each in numbers]

    return {feature.name: cells(feature, column) for feature, column in zip(features, values.T, strict=True)}


def table_request(columns: JsonColumns, protocol: ProtocolName, field: str) -> dict[str, Any]:
    """Send rows in MLflow's form, or as plain objects under ``field``."""
    rows = zip(*columns.values(), strict=True)
    if protocol == "mlflow":
        return {"dataframe_split": {"columns": list(columns), "data": list(rows)}}
    return {field: [dict(zip(columns, row, strict=True)) for row in rows]}


def oip_request(
    features: Sequence[Feature],
    columns: JsonColumns,
    declared: Sequence[Tensor],
    output: str | None,
    *,
    without_null: bool,
) -> dict[str, Any]:
    """Send one matrix to a server that declares one input, and otherwise a tensor for each feature."""
    rows = len(next(iter(columns.values())))
    request: dict[str, Any] = {"outputs": [{"name": output}]} if output else {}
    if len(declared) == 1 and len(columns) > 1:
        cells = [
            _tensor_data(name, data, declared[0].datatype, without_null) for name, data in columns.items()
        ]
        matrix = {"name": declared[0].name, "datatype": declared[0].datatype, "shape": [rows, len(columns)]}
        return request | {
            "inputs": [matrix | {"data": [cell for row in zip(*cells, strict=True) for cell in row]}]
        }
    by_name, inputs = {tensor.name: tensor for tensor in declared}, []
    for feature, (name, data) in zip(features, columns.items(), strict=True):
        known = by_name.get(name) or by_name.get(find_rewritten_name(name, by_name) or "")
        tensor = known or Tensor(name, _datatype(feature, data))
        inputs.append(
            {
                "name": tensor.name,
                "datatype": tensor.datatype,
                "shape": [rows, 1][: len(tensor.shape)],
                "data": _tensor_data(name, data, tensor.datatype, without_null),
                "parameters": {"content_type": "str"} if tensor.datatype == "BYTES" else {},
            }
        )
    return request | {"inputs": inputs, "parameters": {"content_type": "pd"}}


def _datatype(feature: Feature, data: list[Any]) -> str:
    kinds = set(map(type, data))
    if str in kinds or (feature.categories is not None and feature.category_type == "text"):
        return "BYTES"
    return "BOOL" if kinds == {bool} else "INT64" if kinds == {int} and feature.takes.dtype else "FP64"


def _tensor_data(name: str, data: list[Any], datatype: str, without_null: bool) -> list[Any]:
    """Fit values to a tensor's type, and refuse those that a server would cut short or misread."""
    if datatype.startswith("FP"):
        missing = _NAN if without_null else None
        return [missing if cell is None else float(cell) if isinstance(cell, bool) else cell for cell in data]
    if None in data and (without_null or datatype != "BYTES"):
        raise RowsRefusedError(f"The upstream takes {name!r} as {datatype}, which has no missing value.")
    if "INT" not in datatype:
        return data
    if not all(isinstance(cell, int) for cell in data):
        raise RowsRefusedError(f"The upstream takes {name!r} as {datatype}, which holds only whole numbers.")
    return list(map(int, data))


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
