"""Reading a model's answers: which class is scored, and whether they are scores at all."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from evenscore.core.arrays import Matrix, Vector
from evenscore.core.data.names import find_value
from evenscore.core.data.schema import Feature, Rows
from evenscore.core.errors import InputError, listing
from evenscore.core.models.links import Link, to_margin

if TYPE_CHECKING:
    from evenscore.core.data.tables import Table

_TRIAL_ROWS = 500
_ROUNDING = 1e-5  # Summed in float32, a forest's probabilities stray past 0 and 1.


def trial_rows(table: "Table", features: Sequence[Feature]) -> Rows:
    """Encode rows from all through a table, to try a model on."""
    positions = np.linspace(0, len(table) - 1, min(len(table), _TRIAL_ROWS)).astype(np.intp)
    return table.take(positions).encode(features)


def positive_class(positive: object, classes: Sequence[object] = (0, 1)) -> int:
    """Return 0 or 1: the position among a model's classes of the one that is scored.

    A model that knows its classes only as 0 and 1 is taken to have been trained with ``positive`` as 1,
    unless ``positive`` itself means 0.
    """
    names = [str(name) for name in classes]
    if len(names) != 2:
        raise multiclass(len(names))
    if positive is not None and (found := find_value(positive, names)) is not None:
        return names.index(found)
    if positive is None or find_value(1, names) == names[1]:
        return 1
    raise InputError(
        f"--positive is {positive!r}, but the model's classes are {listing(names)}. Give one of them."
    )


def multiclass(classes: int) -> InputError:
    return InputError(
        f"The model has {classes} classes or outputs, and evenscore needs one score for each row. "
        "Give a binary classifier or a regressor."
    )


def one_score_each(answer: ArrayLike, rows: int, scored_class: int) -> Vector:
    """Reduce one score a row, or two probabilities a row, to the scored class's."""
    try:
        scores: Matrix = np.asarray(answer, dtype=np.float64)
    except (TypeError, ValueError):
        raise returns_labels() from None
    if scores.ndim == 0 or len(scores) != rows:
        raise InputError(
            f"The model answered {scores.size:,} values for {rows:,} rows. It must score every row."
        )
    scores = scores.reshape(rows, -1)
    if scores.shape[1] > 2:
        raise multiclass(scores.shape[1])
    if not np.isfinite(scores).all():
        raise InputError("The model answered a missing or infinite score. It must score every row.")
    if scores.shape[1] == 2:
        return scores[:, scored_class]
    return scores[:, 0] if scored_class else 1 - scores[:, 0]


def link_of(scores: Vector) -> Link:
    """Tell probabilities from other scores, for a model that is known only by its answers."""
    if are_labels(scores):
        raise returns_labels()
    return "logit" if _are_probabilities(scores) else "identity"


def checked_margins(scores: Vector, link: Link) -> Vector:
    """Apply a link that ``link_of`` chose from other rows, and refuse scores that it would cut off."""
    if link == "logit" and not _are_probabilities(scores):
        raise InputError("The model answered a score outside 0 to 1, which is no probability.")
    return to_margin(scores, link)


def _are_probabilities(scores: Vector) -> bool:
    return bool((abs(scores - 0.5) <= 0.5 + _ROUNDING).all())


def are_labels(scores: Vector) -> bool:
    return bool(np.isin(scores, (0, 1)).all())


def returns_labels() -> InputError:
    return InputError(
        "The model returns labels, not scores. Make it return the probability of the positive class."
    )


def failed(error: Exception, features: Sequence[Feature], values: Matrix) -> InputError:
    """Explain a library's refusal of some rows. Its own words may quote them, so they are only a note."""
    categorical = np.array([feature.categories is not None for feature in features])
    suspects = [
        f" The column {features[int(cells.any(axis=0).argmax())].name!r} has {cause}, which may be why."
        for cause, cells in (
            ("a missing value", np.isnan(values)),
            ("a category that the model has not seen", categorical & (values < 0)),
        )
        if cells.any()
    ]
    refusal = InputError(
        f"The model refuses these rows ({type(error).__name__}).{''.join(suspects)} "
        "Correct the data, or give a model that handles it."
    )
    refusal.add_note(f"It said: {str(error).strip()[:500]}")
    return refusal


def ranking() -> InputError:
    return InputError(
        "The model ranks rows within queries, so its scores cannot be compared between people. "
        "Give a binary classifier or a regressor."
    )
