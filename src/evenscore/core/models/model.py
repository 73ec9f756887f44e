"""What evenscore needs from a trained model."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Protocol, TypeAlias

from msgspec import Struct, convert

from evenscore.core.arrays import Matrix, Vector
from evenscore.core.data.schema import Feature
from evenscore.core.models.links import Link, Loss


class StoredModel(Struct, frozen=True, omit_defaults=True):
    """How to bring back a model from a bundle: its adapter's name, and that adapter's settings.

    ``monotone`` keeps the model's directions when its own file does not. ``gives_both_classes`` says that
    its callers get two probabilities for a row, as from ``predict_proba``.
    """

    kind: str
    link: Link
    settings: dict[str, Any] = {}
    monotone: tuple[int, ...] = ()
    gives_both_classes: bool = False

    @property
    def scored_class(self) -> "ScoredClass":
        stored = self.settings.get("scored_class")
        return convert(stored, Classes) if isinstance(stored, dict) else int(stored != 0)


class Classes(Struct, frozen=True):
    """A model's classes, where it has more than two, and the positions of those that make up its score."""

    names: tuple[str, ...]
    positive: tuple[int, ...]


ScoredClass: TypeAlias = int | Classes
"""Whose probability the score is: that of the first class or the second, 0 or 1, or of some among more."""


class Model(Protocol):
    """Encoded rows in, margins out. Adapters subclass this to inherit the general methods."""

    features: tuple[Feature, ...]
    link: Link
    remote: bool = False
    """Whether each prediction is a call to a server, and so to be spent sparingly."""
    scored_class: ScoredClass = 1
    guesses_link: bool = False
    """Whether it is known only by its answers, so that those from 0 to 1 were taken for probabilities."""
    gives_both_classes: bool = False
    """Whether its callers get two probabilities for a row, as from ``predict_proba``."""
    needs_offset: bool = False
    """Whether it is known to have been trained with an offset, so that it predicts per unit of exposure."""

    @property
    def classes(self) -> tuple[str, ...]:
        """The names of a classifier's classes, if it has more than two."""
        return self.scored_class.names if isinstance(self.scored_class, Classes) else ()

    @property
    def loss(self) -> Loss:
        return Loss.usual(self.link)

    def margins(self, values: Matrix, unseen: Sequence[str] = ()) -> Vector:
        """Predict in link space, for the two fields of a ``Rows``. Safe to call from several threads."""

    def save(self, folder: Path) -> StoredModel:
        """Write the model's native file, if it has one, into a bundle's folder."""

    def monotone_directions(self) -> tuple[int, ...]:
        """Give, for each feature, the way that the model was constrained to move the scored class's score.

        1 is never down as the feature rises, −1 is never up, and 0 is free. A category is always 0.
        """
        return (0,) * len(self.features)

    def varying(self, values: Matrix, columns: Sequence[int]) -> Callable[[Matrix], Vector]:
        """Prepare to predict these rows many times, with new values, shape (rows, columns), each time."""

        def margins(replacements: Matrix) -> Vector:
            changed = values.copy()
            changed[:, list(columns)] = replacements
            return self.margins(changed)

        return margins

    def sweep(self, background: Matrix, column: int, grid: Vector) -> Matrix:
        """Predict every background row with one column set to each grid value. Shape (grid, rows)."""
        rows = background[None].repeat(len(grid), axis=0)
        rows[:, :, column] = grid[:, None]
        return self.margins(rows.reshape(-1, background.shape[1])).reshape(len(grid), len(background))

    def thresholds(self, column: int) -> Vector | None:
        """For trees, return the ascending edges of a numeric column's steps, ``low < value ≤ high``."""
        return None
