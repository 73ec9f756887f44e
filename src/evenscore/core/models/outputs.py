"""Reading a model's answers: which class is scored, and whether they are scores at all."""

import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
from numpy.typing import ArrayLike

from evenscore.core.arrays import Matrix, Vector
from evenscore.core.data.names import find_value
from evenscore.core.data.schema import Feature
from evenscore.core.errors import EvenscoreWarning, InputError, UpstreamError, listing
from evenscore.core.models.links import Link, to_margin

_ROUNDING = 1e-5  # Summed in float32, a forest's probabilities stray past 0 and 1.
_ROUNDED_SUMS = 0.025  # Two probabilities, each given to two decimals, add up to 0.99 or 1.01.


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
    except OverflowError:
        raise InputError("The model answered a number too large to be a score.") from None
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


def warn_if_unrelated(answer: ArrayLike) -> None:
    """Warn of two columns that do not mirror each other, so that neither alone is the model's score."""
    columns = np.asarray(answer, dtype=np.float64)
    if columns.size == 2 * len(columns) and np.ptp(columns.reshape(-1, 2).sum(axis=1)) > _ROUNDED_SUMS:
        warnings.warn(
            "The model answers two numbers for each row that are not two classes' probabilities, and "
            "only one is used. If they are logits, add a softmax at the model's end.",
            EvenscoreWarning,
            stacklevel=2,
        )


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


@contextmanager
def refusals(features: Sequence[Feature] = (), values: Matrix | None = None) -> Iterator[None]:
    """Explain a model's refusal of some rows. Its own words may quote them, so they are only a note."""
    try:
        yield
    except (InputError, UpstreamError, MemoryError):
        raise
    except Exception as error:  # A model runs the user's own code, which may raise anything.
        asked = error.args[0] if isinstance(error, KeyError) and error.args else None
        if (
            isinstance(asked, str)
            and re.fullmatch(r"[^\W\d][\w ]{0,40}", asked)
            and not _is_value(asked, features, values)
        ):
            cause = (
                f" It asks for {asked!r}, and is given only the columns that are not the label, protected or "
                "dropped."
            )
        else:
            is_about_types = isinstance(error, AttributeError)
            cause = "" if values is None or is_about_types else suspects(features, values)
        refusal = InputError(
            f"The model refuses these rows ({type(error).__name__}).{cause} "
            "Correct the data, or give a model that handles it."
        )
        refusal.add_note(f"It said: {str(error).strip()[:500]}")
        raise refusal from error


def _is_value(text: str, features: Sequence[Feature], values: Matrix | None) -> bool:
    """Say whether a key that the model did not find may be from a row, and so must stay out of a message."""
    listed = [feature.categories is not None for feature in features]
    has_unseen = values is not None and bool((values[:, listed] < 0).any())
    return has_unseen or any(text in (feature.categories or ()) for feature in features)


def suspects(features: Sequence[Feature], values: Matrix) -> str:
    """Name the columns that may have made a model refuse some rows."""
    categorical = np.array([feature.categories is not None for feature in features])
    return "".join(
        f" The column {features[int(cells.any(axis=0).argmax())].name!r} has {cause}, which may be why."
        for cause, cells in (
            ("a missing value", np.isnan(values)),
            ("a category that the model has not seen", categorical & (values < 0)),
        )
        if cells.any()
    )


def custom_objective() -> Link:
    """Take a booster's raw output for log-odds, where the rows have classes, and say so."""
    warnings.warn(
        "The model has a custom objective, so its raw output is taken to be log-odds. "
        "If it is not, pass a function that returns probabilities as the model.",
        EvenscoreWarning,
        stacklevel=4,
    )
    return "logit"


def ranking() -> InputError:
    return InputError(
        "The model ranks rows within queries, so its scores cannot be compared between people. "
        "Give a binary classifier or a regressor."
    )
