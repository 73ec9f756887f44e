"""Reading a model's answers: which class is scored, and whether they are scores at all."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
from numpy.typing import ArrayLike

from evenscore.core.arrays import Matrix, Vector
from evenscore.core.data.names import class_list, find_value, named_classes
from evenscore.core.data.schema import Feature
from evenscore.core.errors import InputError, UpstreamError, listing, warn
from evenscore.core.models.links import Link, to_margin
from evenscore.core.models.model import Classes, ScoredClass

_ROUNDING = 1e-5  # Summed in float32, a forest's probabilities stray past 0 and 1.
_ROUNDED = 0.006  # The most that giving a probability to two decimals moves it, and a little more.


def positive_class(positive: object, classes: Sequence[object] = (0, 1)) -> ScoredClass:
    """Find ``--positive`` among a model's classes.

    A model that knows its classes only as 0 and 1 is taken to have been trained with ``positive`` as 1,
    unless ``positive`` itself means 0.
    """
    names = tuple(map(str, classes))
    wanted = [] if positive is None else named_classes(positive, names)
    found = [find_value(name, names) for name in wanted]
    places = tuple(at for at, name in enumerate(names) if name in found)
    if len(names) == 2 and len(places) == len(wanted) == 1:
        return places[0]
    if len(names) == 2 and (positive is None or (find_value(1, names) == names[1] and len(places) < 2)):
        return 1
    if positive is None:
        raise InputError(
            f"The model has {len(names)} classes: {listing(names)}. Say with --positive which of them the "
            "score is the probability of: one, or several with commas between."
        )
    if None in found or not 0 < len(places) < len(names):
        numbered = " It knows them by number, so number the label likewise." * (names[:3] == ("0", "1", "2"))
        raise InputError(
            f"--positive is {class_list(positive)!r}, but the model's classes are {listing(names)}. "
            f"Give {'one' if len(names) == 2 else 'some, and not all,'} of them.{numbered}"
        )
    return Classes(names, places)


def not_fitted(source: object) -> InputError:
    return InputError(f"This {type(source).__name__} is not fitted. Call its fit method first.")


def several_outputs(count: int) -> InputError:
    return InputError(
        f"The model answers {count} numbers for each row that are not the probabilities of classes, so no "
        "one of them is plainly its score. If they are logits, add a softmax at its end. Otherwise wrap it "
        "in a function that returns the score."
    )


def answer_columns(answer: ArrayLike, rows: int) -> Matrix:
    """Check a model's answer, and give it a line for each row."""
    try:
        columns: Matrix = np.asarray(answer, dtype=np.float64)
    except (TypeError, ValueError):
        raise returns_labels() from None
    except OverflowError:
        raise InputError("The model answered a number too large to be a score.") from None
    if columns.ndim == 0 or len(columns) != rows or not columns.size:
        raise InputError(
            f"The model answered {columns.size:,} values for {rows:,} rows. It must score every row."
        )
    if not np.isfinite(columns).all():
        raise InputError("The model answered a missing or infinite score. It must score every row.")
    return columns.reshape(rows, -1)


def one_score_each(answer: ArrayLike, rows: int, scored_class: ScoredClass) -> Vector:
    """Reduce one score a row, or each class's probability, to the score."""
    columns = answer_columns(answer, rows)
    width = columns.shape[1]
    if isinstance(scored_class, Classes):
        if width != len(scored_class.names):
            raise InputError(f"The model answered {width} classes, and has {len(scored_class.names)}.")
        # Classes that were each trained against the rest need not add up to one.
        shares: Vector = columns[:, scored_class.positive].sum(axis=1) / columns.sum(axis=1)
        return shares
    if width > 2:
        raise InputError(f"The model answered {width} numbers for each row. It should give one or two.")
    if width == 2:
        return columns[:, scored_class]
    return columns[:, 0] if scored_class else 1 - columns[:, 0]


def check_classes(columns: Matrix) -> None:
    """Refuse several numbers a row unless they are the probabilities of classes."""
    width, excess = columns.shape[1], abs(columns.sum(axis=1) - 1).max()
    if width > 1 and not (_are_probabilities(columns) and excess <= width * _ROUNDED):
        raise several_outputs(width)


def interpret(
    columns: Matrix, positive: object, classes: Sequence[object] | None = None
) -> tuple[Link, ScoredClass]:
    """Tell from its answers for some rows what a model's score is."""
    width = columns.shape[1]
    if are_labels(columns):
        raise returns_labels()
    check_classes(columns)
    if not _are_probabilities(columns):
        return "identity", 1
    return "logit", positive_class(positive, classes or range(max(width, 2)))


def checked_margins(scores: Vector, link: Link) -> Vector:
    """Apply a link that ``interpret`` chose from other rows, and refuse scores that it would cut off."""
    if link == "logit" and not _are_probabilities(scores):
        raise InputError("The model answered a score outside 0 to 1, which is no probability.")
    if link == "log" and (scores < 0).any():
        raise InputError("The model answered a score below 0, which is no rate or price.")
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
    warn(
        "The model has a custom objective, so its raw output is taken to be log-odds. "
        "If it is not, pass a function that returns probabilities as the model."
    )
    return "logit"
