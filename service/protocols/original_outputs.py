"""Answering as the original model does: which of its outputs are probabilities or labels, and of what."""

import logging
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from evenscore.core.arrays import Mask, Vector
from evenscore.core.bundle.manifest import Manifest
from evenscore.core.metrics.decisions import decide
from evenscore.core.models.adapters.remote import RemoteModel
from evenscore.core.models.links import to_score
from evenscore.core.models.model import Classes
from evenscore.core.policy.scorer import Scores

from ..deployment.loaded import LoadedBundle

Output: TypeAlias = Callable[[Scores], NDArray[Any]]
"""Gives one of the model's outputs for the served scores, with an entry for each row."""

_ROUNDED_SUMS = 0.025  # Two probabilities, each given to two decimals, add up to 0.99 or 1.01.

_log = logging.getLogger(__name__)


def upstream_of(loaded: LoadedBundle, protocol: str) -> RemoteModel | None:
    """Give the bundle's model if that is a server that speaks this protocol."""
    model = loaded.bundle.model
    return model if isinstance(model, RemoteModel) and model.protocol == protocol else None


def library_output(manifest: Manifest, *, both_classes: bool) -> Output | None:
    """Give what the model's library answers: class 1's probability, both classes', or a regressor's score.

    With more than two classes there is no such answer, since only the sum of some is corrected.
    """
    scored_class = manifest.model.scored_class if manifest.model.link == "logit" else 1
    if isinstance(scored_class, Classes):
        return None
    first, second = (_score, _other_class) if scored_class == 0 else (_other_class, _score)
    return _side_by_side([first, second]) if both_classes else second


class UpstreamSample:
    """The upstream's own answers for the bundle's canary rows, which show what each of its outputs means."""

    def __init__(self, loaded: LoadedBundle, upstream: RemoteModel) -> None:
        loaded.require_ready()
        self._manifest, self._upstream = loaded.manifest, upstream
        rows = loaded.manifest.background_values
        self._rows = rows if len(rows) else np.zeros((1, len(upstream.features)))
        self._scores = to_score(upstream.margins(self._rows), upstream.link)
        if (most := upstream.endpoint.batch_rows) < len(rows):
            kept = self._scores.argsort()[np.linspace(0, len(rows) - 1, most).astype(int)]
            self._rows, self._scores = rows[kept], self._scores[kept]

    def answer(self, output: str | None = None) -> Any:
        return self._upstream.raw_answer(self._rows, output)

    def output(self, name: str, cells: Any) -> Output | None:
        """Find how an output follows from the score. One that does not would be uncorrected, and is None."""
        table = np.array(cells, dtype=object)
        if table.ndim in (1, 2) and len(table) == len(self._rows):
            columns = [self._column(column.tolist()) for column in table.reshape(len(table), -1).T]
            if len(known := list(filter(None, columns))) == len(columns):
                return known[0] if table.ndim == 1 else _side_by_side(known)
        _log.warning("The upstream's %r does not follow from its score, so live answers leave it out.", name)
        return None

    def _column(self, cells: list[Any]) -> Output | None:
        manifest, scores = self._manifest, self._scores
        kinds = set(map(type, cells))
        if kinds <= {int, float} and np.allclose(cells, scores, rtol=1e-5, atol=1e-5):
            return _score
        if not kinds <= {int, float, bool, str}:
            return None
        if manifest.original_threshold is not None:
            approved = decide(scores, manifest.original_threshold, manifest.schema.favorable)
            if outcomes := _labels(cells, approved):
                return lambda served: _labelled(outcomes, served.decision)
        if manifest.model.link != "logit" or self._upstream.classes:
            return None
        if labels := _labels(cells, scores > 0.5):
            return lambda served: _labelled(labels, served.score > 0.5)
        numbers = self._class_numbers(scores)
        if kinds == {int} and cells == numbers.tolist():  # The canary rows are all of one class.
            return lambda served: self._class_numbers(served.score)
        if kinds <= {int, float} and np.allclose(cells, 1 - scores, rtol=0, atol=_ROUNDED_SUMS):
            return _other_class
        return None

    def _class_numbers(self, scores: Vector) -> NDArray[np.int64]:
        is_second = scores < 0.5 if self._upstream.scored_class == 0 else scores > 0.5
        return is_second.astype(np.int64)


def _labels(cells: Sequence[Any], above: Mask) -> tuple[Any, Any] | None:
    """Give the label on each side of a cut, if the cells are nothing but that."""
    labels = dict(pairs := set(zip(above.tolist(), cells, strict=True)))
    return (labels[False], labels[True]) if len(pairs) == len(labels) == len(set(cells)) == 2 else None


def _labelled(labels: tuple[Any, Any], above: Mask | None) -> NDArray[Any]:
    return np.array(labels, dtype=object)[np.asarray(above, dtype=np.intp)]


def _side_by_side(columns: Sequence[Output]) -> Output:
    return lambda scores: np.column_stack([column(scores) for column in columns])


def _score(scores: Scores) -> Vector:
    return scores.score


def _other_class(scores: Scores) -> Vector:
    return 1 - scores.score
