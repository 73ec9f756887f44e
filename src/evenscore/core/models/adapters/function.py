"""Any Python callable that takes a pandas DataFrame and returns a score for each row."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from msgspec import to_builtins

from evenscore.core.arrays import Matrix, Vector
from evenscore.core.data.schema import Feature
from evenscore.core.models.features import decode_frame, in_batches_of_one_type, offered_columns
from evenscore.core.models.links import Link, Loss
from evenscore.core.models.model import Model, ScoredClass, StoredModel
from evenscore.core.models.model_files import load_stored, serialize
from evenscore.core.models.outputs import answer_columns, checked_margins, interpret, one_score_each, refusals

if TYPE_CHECKING:
    from evenscore.core.data.tables import Table


@dataclass(eq=False, repr=False)
class FunctionModel(Model):
    function: Callable[[Any], Any]
    features: tuple[Feature, ...]
    link: Link
    scored_class: ScoredClass = 1
    file: tuple[str, bytes] | None = None
    guesses_link = True

    @classmethod
    def adapt(
        cls, function: Any, table: "Table", *, positive: object, not_features: Collection[str]
    ) -> "FunctionModel":
        """A function with ``feature_names_in_`` is handed those columns, and any other all that remain."""
        from evenscore.core.models.trials import Trials, readings, without_plain_types

        names = getattr(function, "feature_names_in_", None) or offered_columns(table, not_features)
        trials = Trials(table, partial(_answers, function))
        features, answers = trials.settle([readings(table, name) for name in names])
        trials.verify(features, answers, function)
        return cls(function, without_plain_types(features), *interpret(answers, positive))

    @classmethod
    def restore(
        cls, stored: StoredModel, features: tuple[Feature, ...], folder: Path, *, allow_pickle: bool
    ) -> "FunctionModel":
        function, file = load_stored(folder, allow_pickle=allow_pickle)
        return cls(function, features, stored.link, stored.scored_class, file)

    @property
    def loss(self) -> Loss:
        stated = getattr(self.function, "loss", None)
        return stated if isinstance(stated, Loss) else super().loss

    def margins(self, values: Matrix, unseen: Sequence[str] = ()) -> Vector:
        if not len(values):
            return np.empty(0)
        answers = _answers(self.function, self.features, values, unseen)
        return checked_margins(one_score_each(answers, len(values), self.scored_class), self.link)

    def save(self, folder: Path) -> StoredModel:
        self.file = name, content = self.file or serialize(self.function, skops_first=False)
        (folder / name).write_bytes(content)
        return StoredModel("function", self.link, {"scored_class": to_builtins(self.scored_class)})


def _answers(
    function: Callable[[Any], Any], features: Sequence[Feature], values: Matrix, unseen: Sequence[str]
) -> Matrix:
    def predict(batch: Matrix) -> Matrix:
        with refusals(features, batch):
            return answer_columns(function(decode_frame(features, batch, unseen)), len(batch))

    return in_batches_of_one_type(features, values, unseen, predict)
