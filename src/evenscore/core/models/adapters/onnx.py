"""ONNX models, with one matrix for an input or an input for each column."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from msgspec import to_builtins

from evenscore.core.arrays import Matrix, Vector
from evenscore.core.data.schema import Feature, InputType
from evenscore.core.data.tables import Table
from evenscore.core.errors import InputError, listing
from evenscore.core.extras import import_extra
from evenscore.core.models.features import decode_column, feature_names
from evenscore.core.models.links import Link
from evenscore.core.models.model import Model, ScoredClass, StoredModel
from evenscore.core.models.model_files import NativeFile
from evenscore.core.models.outputs import (
    answer_columns,
    checked_margins,
    interpret,
    one_score_each,
    refusals,
    returns_labels,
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


@dataclass(eq=False, repr=False)
class OnnxModel(Model):
    """``output`` names the output that holds the score. Bundles of formats 1 and 2 mean the last."""

    content: bytes
    features: tuple[Feature, ...] = ()
    link: Link = "identity"
    scored_class: ScoredClass = 1
    output: str | None = None
    guesses_link = True

    def __post_init__(self) -> None:
        runtime = import_extra("onnxruntime", extra="onnx")
        runtime.disable_telemetry_events()
        try:
            self._session = runtime.InferenceSession(self.content, providers=["CPUExecutionProvider"])
        except Exception as error:  # The runtime's errors share no narrower base.
            raise InputError(f"The ONNX model cannot be loaded: {error}") from error
        self._inputs, outputs = self._session.get_inputs(), self._session.get_outputs()
        self._scores: list[str] = [each.name for each in outputs if re.search("float|double", each.type)]
        self._labels: list[str] = [each.name for each in outputs if each.name not in self._scores]
        if not self._scores:
            raise returns_labels()

    @classmethod
    def adapt(
        cls, source: Any, table: Table, *, positive: object, not_features: Collection[str]
    ) -> "OnnxModel":
        source, output = (source.path, source.output) if isinstance(source, NativeFile) else (source, None)
        model = cls(source.read_bytes() if isinstance(source, Path) else source.SerializeToString())
        if output or len(model._scores) > 1:
            model.output = _chosen_output(model._scores, output)
        model.features = model._read_features(table, not_features)
        rows = trial_table(table).encode(model.features)
        answer, *labels = model._run(rows.values, rows.unseen, model._labels[:1])
        columns = _columns(answer, len(rows))
        classes = list(answer[0]) if isinstance(answer, list) else _classes(columns, labels)
        model.link, model.scored_class = interpret(columns, positive, classes)
        return model

    @classmethod
    def restore(
        cls, stored: StoredModel, features: tuple[Feature, ...], folder: Path, *, allow_pickle: bool
    ) -> "OnnxModel":
        content, output = (folder / _FILE).read_bytes(), stored.settings.get("output")
        return cls(content, features, stored.link, stored.scored_class, output)

    def margins(self, values: Matrix, unseen: Sequence[str] = ()) -> Vector:
        if not len(values):
            return np.empty(0)
        columns = _columns(self._run(values, unseen)[0], len(values))
        return checked_margins(one_score_each(columns, len(values), self.scored_class), self.link)

    def save(self, folder: Path) -> StoredModel:
        (folder / _FILE).write_bytes(self.content)
        settings = {"scored_class": to_builtins(self.scored_class)}
        return StoredModel("onnx", self.link, settings | ({"output": self.output} if self.output else {}))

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

    def _run(self, values: Matrix, unseen: Sequence[str], others: Sequence[str] = ()) -> list[Any]:
        """Return the output that holds the score, and then some others."""
        columns: list[Any] = [values]
        if len(self._inputs) == len(self.features):
            pairs = zip(self.features, values.T, strict=True)
            columns = [decode_column(feature, column, unseen, "") for feature, column in pairs]
        with refusals(self.features, values):
            feed = {
                tensor.name: _as_tensor(column, tensor)
                for tensor, column in zip(self._inputs, columns, strict=True)
            }
            answers: list[Any] = self._session.run([self.output or self._scores[-1], *others], feed)
        return answers


def _feature(name: str, tensor: Any, table: Table) -> Feature:
    if tensor.type == _STRING:
        return text_feature(table, name)
    whole = {"tensor(int64)": "int64", "tensor(int32)": "int64", "tensor(bool)": "int8"}.get(tensor.type)
    return Feature(name, input_type=InputType(whole, whole=True)) if whole else Feature(name)


def _as_tensor(column: Any, tensor: Any) -> Any:
    if np.issubdtype(_TYPES[tensor.type], np.integer):
        with np.errstate(invalid="raise"):  # An integer cannot be missing.
            column = column.round().astype(np.int64)
    elif tensor.type == "tensor(bool)" and (column != column).any():  # NumPy would make it true.
        raise ValueError("A truth value cannot be missing.")
    return column.astype(_TYPES[tensor.type]).reshape((len(column), -1)[: len(tensor.shape)])


def _chosen_output(names: list[str], wanted: str | None) -> str:
    fitting = [name for name in names if (name == wanted if wanted else "probabilit" in name.lower())]
    if len(fitting) != 1:
        raise InputError(
            f"The ONNX model has the outputs {listing(names)}. Say which is the score after the file's name, "
            f"as in `--model model.onnx:{names[0]}`."
        )
    return fitting[0]


def _columns(answer: Any, rows: int) -> Matrix:
    """Read a tensor, or a map of the classes' probabilities for each row."""
    return answer_columns(
        [list(each.values()) for each in answer] if isinstance(answer, list) else answer, rows
    )


def _classes(columns: Matrix, labels: list[Any]) -> Sequence[object] | None:
    """Name each column by the label that comes with it when it is the likeliest."""
    if not labels or columns.shape[1] == 1 or labels[0].size != len(columns):
        return None
    named = dict(zip(columns.argmax(axis=1).tolist(), labels[0].ravel().tolist(), strict=True))
    is_numbered = all(place == name for place, name in named.items())
    return [
        named.get(at, at if is_numbered or columns.shape[1] == 2 else f"#{at}")
        for at in range(columns.shape[1])
    ]
