"""Any Python callable that takes a pandas DataFrame and returns a score for each row."""

import runpy
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from evenscore.core.arrays import Matrix, Vector
from evenscore.core.data.schema import Feature
from evenscore.core.data.tables import Table
from evenscore.core.errors import InputError
from evenscore.core.models.inputs import decode_frame
from evenscore.core.models.links import Link
from evenscore.core.models.model import Model, StoredModel
from evenscore.core.models.outputs import (
    checked_margins,
    failed,
    link_of,
    one_score_each,
    positive_class,
    trial_rows,
)
from evenscore.core.models.storage import load_stored, serialize


class FunctionModel(Model):
    def __init__(
        self,
        function: Callable[[Any], Any],
        features: tuple[Feature, ...],
        link: Link,
        scored_class: int = 1,
        file: tuple[str, bytes] | None = None,
    ) -> None:
        self.function, self.features, self.link, self.scored_class = function, features, link, scored_class
        self._file = file

    @classmethod
    def adapt(
        cls, function: Callable[[Any], Any], table: Table, *, positive: object, not_features: Collection[str]
    ) -> "FunctionModel":
        model = cls(function, table.infer_features(without=not_features), "identity")
        rows = trial_rows(table, model.features)
        model.link = link_of(model.margins(rows.values, rows.unseen))
        if model.link == "logit":
            model.scored_class = positive_class(positive)
        return model

    @classmethod
    def restore(
        cls, stored: StoredModel, features: tuple[Feature, ...], folder: Path, *, allow_pickle: bool
    ) -> "FunctionModel":
        function, file = load_stored(folder, allow_pickle=allow_pickle)
        return cls(function, features, stored.link, stored.settings["scored_class"], file)

    def margins(self, values: Matrix, unseen: Sequence[str] = ()) -> Vector:
        if not len(values):
            return np.empty(0)
        try:
            answer = self.function(decode_frame(self.features, values, unseen))
        except KeyError as error:
            raise InputError(
                f"The function asks for {error}, and is given only the columns that are not the label, "
                "protected or dropped."
            ) from error
        except (ArithmeticError, AttributeError, IndexError, NameError, TypeError, ValueError) as error:
            raise failed(error, self.features, values) from error
        return checked_margins(one_score_each(answer, len(values), self.scored_class), self.link)

    def save(self, folder: Path) -> StoredModel:
        self._file = name, content = self._file or serialize(self.function, skops_first=False)
        (folder / name).write_bytes(content)
        return StoredModel("function", self.link, {"scored_class": self.scored_class})


def load_function(path: Path, name: str) -> Any:
    """Run a Python file, and return what it defines under a name."""
    try:
        defined = runpy.run_path(str(path))
    except Exception as error:  # The file is the user's own program, which may raise anything.
        raise InputError(f"Running {path} failed: {error!r}.") from error
    if name not in defined:
        raise InputError(f"{path} defines no {name!r}. Give --model as FILE.py:function.")
    return defined[name]
