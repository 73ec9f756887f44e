"""Any Python callable that takes a pandas DataFrame and returns a score for each row."""

import runpy
from collections.abc import Callable, Collection, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from evenscore.core.arrays import Matrix, Vector
from evenscore.core.data.schema import Feature
from evenscore.core.errors import InputError
from evenscore.core.models.features import offered_columns
from evenscore.core.models.frames import decode_frame, in_batches_of_one_type
from evenscore.core.models.links import Link
from evenscore.core.models.model import Model, StoredModel
from evenscore.core.models.model_files import load_stored, serialize
from evenscore.core.models.outputs import (
    checked_margins,
    link_of,
    one_score_each,
    positive_class,
    refusals,
    warn_if_unrelated,
)

if TYPE_CHECKING:
    from evenscore.core.data.tables import Table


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
        cls,
        function: Callable[[Any], Any],
        table: "Table",
        *,
        positive: object,
        not_features: Collection[str],
    ) -> "FunctionModel":
        """A function with ``feature_names_in_`` is handed those columns, and any other all that remain."""
        from evenscore.core.models.trials import Trials, readings, without_plain_types

        def own_predict(frame: Any) -> Vector:
            with refusals():
                return one_score_each(function(frame), len(frame), 1)

        names = getattr(function, "feature_names_in_", None) or offered_columns(table, not_features)
        trials = Trials(table, partial(_scores, function))
        features, scores = trials.settle([readings(table, name) for name in names])
        trials.verify(features, scores, own_predict)
        link = link_of(scores)
        rows = trials.sample.encode(features)
        other_class = _scores(function, features, rows.values, rows.unseen, scored_class=0)
        warn_if_unrelated(np.column_stack([other_class, scores]))
        return cls(
            function, without_plain_types(features), link, positive_class(positive) if link == "logit" else 1
        )

    @classmethod
    def restore(
        cls, stored: StoredModel, features: tuple[Feature, ...], folder: Path, *, allow_pickle: bool
    ) -> "FunctionModel":
        function, file = load_stored(folder, allow_pickle=allow_pickle)
        return cls(function, features, stored.link, stored.settings["scored_class"], file)

    def margins(self, values: Matrix, unseen: Sequence[str] = ()) -> Vector:
        if not len(values):
            return np.empty(0)
        scores = _scores(self.function, self.features, values, unseen, self.scored_class)
        return checked_margins(scores, self.link)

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


def _scores(
    function: Callable[[Any], Any],
    features: Sequence[Feature],
    values: Matrix,
    unseen: Sequence[str],
    scored_class: int = 1,
) -> Vector:
    def predict(batch: Matrix) -> Vector:
        with refusals(features, batch):
            return one_score_each(function(decode_frame(features, batch, unseen)), len(batch), scored_class)

    return in_batches_of_one_type(features, values, unseen, predict)
