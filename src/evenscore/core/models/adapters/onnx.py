"""ONNX models, with one matrix for an input or an input for each column."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from evenscore.core.arrays import Matrix, Vector
from evenscore.core.data.schema import Feature, InputType
from evenscore.core.data.tables import Table
from evenscore.core.errors import InputError
from evenscore.core.extras import import_extra
from evenscore.core.models.features import feature_names
from evenscore.core.models.frames import decode_column
from evenscore.core.models.links import Link
from evenscore.core.models.model import Model, StoredModel
from evenscore.core.models.outputs import (
    checked_margins,
    link_of,
    one_score_each,
    positive_class,
    refusals,
    returns_labels,
    warn_if_unrelated,
)
from evenscore.core.models.trials import text_feature, trial_table

_FILE = "model.onnx"
_STRING = "tensor(string)"
_TYPES = {
    "tensor(float)": np.float32,
    "tensor(double)": np.float64,
    "tensor(int64)": np.int64,
    "tensor(int32)": np.int32,
    "tensor(bool)": np.bool_,
    _STRING: object,
}


class OnnxModel(Model):
    def __init__(
        self, content: bytes, features: tuple[Feature, ...], link: Link, *, scored_class: int
    ) -> None:
        self.content, self.features, self.link, self.scored_class = content, features, link, scored_class
        runtime = import_extra("onnxruntime", extra="onnx")
        runtime.disable_telemetry_events()
        try:
            self._session = runtime.InferenceSession(content, providers=["CPUExecutionProvider"])
        except Exception as error:  # The runtime's errors share no narrower base.
            raise InputError(f"The ONNX model cannot be loaded: {error}") from error
        self._inputs = self._session.get_inputs()
        scores = [
            output
            for output in self._session.get_outputs()
            if "float" in output.type or "double" in output.type
        ]
        if not scores:
            raise returns_labels()
        self._output = scores[-1].name

    @classmethod
    def adapt(
        cls, source: Any, table: Table, *, positive: object, not_features: Collection[str]
    ) -> "OnnxModel":
        content = source.read_bytes() if isinstance(source, Path) else source.SerializeToString()
        model = cls(content, (), "identity", scored_class=1)
        model.features = model._read_features(table, not_features)
        rows = trial_table(table).encode(model.features)
        outputs = model._run(rows.values, rows.unseen, None)
        model.link = link_of(model.margins(rows.values, rows.unseen))
        if model.link == "logit":
            model.scored_class = positive_class(positive, _classes(outputs))
        warn_if_unrelated(model._answer(rows.values, rows.unseen))
        return model

    @classmethod
    def restore(cls, stored: StoredModel, features: tuple[Feature, ...], folder: Path) -> "OnnxModel":
        return cls((folder / _FILE).read_bytes(), features, stored.link, **stored.settings)

    def margins(self, values: Matrix, unseen: Sequence[str] = ()) -> Vector:
        if not len(values):
            return np.empty(0)
        answer = self._answer(values, unseen)
        return checked_margins(one_score_each(answer, len(values), self.scored_class), self.link)

    def save(self, folder: Path) -> StoredModel:
        (folder / _FILE).write_bytes(self.content)
        return StoredModel("onnx", self.link, {"scored_class": self.scored_class})

    def _read_features(self, table: Table, not_features: Collection[str]) -> tuple[Feature, ...]:
        widths = [tensor.shape[1] if len(tensor.shape) == 2 else 1 for tensor in self._inputs]
        if all(tensor.type in _TYPES for tensor in self._inputs):
            if set(widths) == {1}:
                names = feature_names(
                    [tensor.name for tensor in self._inputs], len(widths), table, not_features
                )
                if len(names) == 1 and not table.has(names[0]):
                    names = feature_names(None, 1, table, not_features)
                return tuple(_feature(*pair, table) for pair in zip(names, self._inputs, strict=True))
            if len(widths) == 1 and isinstance(widths[0], int) and self._inputs[0].type != _STRING:
                names = feature_names(None, widths[0], table, not_features)
                return tuple(_feature(name, self._inputs[0], table) for name in names)
        raise InputError(
            "The ONNX model must take one numeric matrix of a fixed width, or one input for each column."
        )

    def _answer(self, values: Matrix, unseen: Sequence[str]) -> Any:
        (answer,) = self._run(values, unseen, [self._output])
        return [list(by_class.values()) for by_class in answer] if isinstance(answer, list) else answer

    def _run(self, values: Matrix, unseen: Sequence[str], outputs: list[str] | None) -> list[Any]:
        columns: list[Any] = [values]
        if len(self._inputs) == len(self.features):
            pairs = zip(self.features, values.T, strict=True)
            columns = [decode_column(feature, column, unseen, "") for feature, column in pairs]
        with refusals(self.features, values):
            feed = {
                tensor.name: _as_tensor(column, tensor)
                for tensor, column in zip(self._inputs, columns, strict=True)
            }
            answers: list[Any] = self._session.run(outputs, feed)
        return answers


def _feature(name: str, tensor: Any, table: Table) -> Feature:
    if tensor.type == _STRING:
        return text_feature(table, name)
    if np.issubdtype(_TYPES[tensor.type], np.integer):
        return Feature(name, input_type=InputType("int64", whole=True))
    return (
        Feature(name, input_type=InputType("int8", whole=True))
        if tensor.type == "tensor(bool)"
        else Feature(name)
    )


def _as_tensor(column: Any, tensor: Any) -> Any:
    if np.issubdtype(_TYPES[tensor.type], np.integer):
        with np.errstate(invalid="raise"):  # An integer cannot be missing.
            column = column.round().astype(np.int64)
    elif tensor.type == "tensor(bool)" and (column != column).any():  # NumPy would make it true.
        raise ValueError("A truth value cannot be missing.")
    return column.astype(_TYPES[tensor.type]).reshape((len(column), -1)[: len(tensor.shape)])


def _classes(outputs: list[Any]) -> Sequence[object]:
    """Read a classifier's classes from its map of probabilities, or from the label that goes with each."""
    labels, probabilities = outputs[0], outputs[-1]
    if isinstance(probabilities, list):
        return list(probabilities[0])
    if len(outputs) == 1 or probabilities.shape[1:] != (2,):
        return (0, 1)
    named = dict(zip(probabilities.argmax(axis=1).tolist(), labels.ravel().tolist(), strict=True))
    return named.get(0, 0), named.get(1, 1)
