"""Monotone directions: the numeric features that only ever raise a model's score, or only ever lower it."""

from collections.abc import Mapping
from typing import Literal, TypeAlias

import numpy as np
from msgspec import Struct

from evenscore.core.arrays import Matrix, Vector
from evenscore.core.data.names import find_name
from evenscore.core.errors import InputError, listing
from evenscore.core.explain.dependence import draw_background, feature_cells, individual_dependence
from evenscore.core.models.model import Model

Way: TypeAlias = Literal["up", "down"]

_SIGNS = {"up": 1, "down": -1}
_FIRST_ROWS = 8  # These show most features to go both ways.
_ROWS = 200
_REMOTE_ROWS = 40
_POINTS = 40
_ROUNDING = 1e-6  # As a share of the largest margin. Some models compute in single precision.


class Monotone(Struct, frozen=True, kw_only=True):
    """A feature whose rise never lowers the score (``sign`` is 1), or never raises it (−1).

    ``source`` says who claims so: the model, the user, or probing. ``holds`` is false for a direction that
    the user gave and that the original model was seen to break.
    """

    feature: str
    column: int
    sign: int
    source: Literal["declared", "given", "probed"]
    holds: bool = True

    @property
    def way(self) -> Way:
        return "up" if self.sign > 0 else "down"


def read_directions(monotone: object) -> Mapping[str, str]:
    """Return the directions that ``monotone`` gives by name, if it is more than a yes or a no."""
    if isinstance(monotone, Mapping):
        return monotone
    if not isinstance(monotone, bool | np.bool_):
        raise InputError(
            f"--monotone is {monotone!r}. Give True, False, or a dict such as {{'income': 'up'}}."
        )
    return {}


def keeps_directions(monotone: object) -> bool:
    return isinstance(monotone, Mapping) or bool(monotone)


def find_directions(
    model: Model, values: Matrix, given: Mapping[str, str] | None = None, *, seed: int = 0
) -> tuple[Monotone, ...]:
    """List the directions that the model declares, that the user gives, and that probing these rows finds."""
    wanted, declared = _given_signs(model, given or {}), model.monotone_directions()
    rows = draw_background(values, np.ones(len(values)), _REMOTE_ROWS if model.remote else _ROWS, seed)
    found = []
    for column, feature in enumerate(model.features):
        if feature.categories is not None:
            continue
        seen = {declared[column]} if declared[column] else _moves(model, rows, values[:, column], column)
        sign = wanted.get(column)
        if sign is not None and seen == {-sign}:
            raise InputError(
                f"--monotone says that the score goes {'up' if sign > 0 else 'down'} as {feature.name!r} "
                "rises, and the model's only ever goes the other way. A direction is that of the score, "
                "whichever end of it is favourable."
            )
        if declared[column]:
            found.append(Monotone(feature=feature.name, column=column, sign=seen.pop(), source="declared"))
        elif sign is not None:
            holds = -sign not in seen
            found.append(
                Monotone(feature=feature.name, column=column, sign=sign, source="given", holds=holds)
            )
        elif len(seen) == 1:
            found.append(Monotone(feature=feature.name, column=column, sign=seen.pop(), source="probed"))
    return tuple(found)


def _given_signs(model: Model, given: Mapping[str, str]) -> dict[int, int]:
    names, signs = [feature.name for feature in model.features], {}
    for name, way in given.items():
        if (match := find_name(str(name), names)) is None:
            raise InputError(f"--monotone names {name!r}, and the features are {listing(names)}.")
        if model.features[names.index(match)].categories is not None:
            raise InputError(f"--monotone names {name!r}, whose categories have no order. Leave it out.")
        if way not in _SIGNS:
            raise InputError(
                f"--monotone gives {way!r} for {name!r}. Say which way the score goes: up or down."
            )
        signs[names.index(match)] = _SIGNS[way]
    return signs


def _moves(model: Model, rows: Matrix, values: Vector, column: int) -> set[int]:
    """Say which ways some row's margin moves as one feature rises: 1, −1, both or neither."""
    points = feature_cells(model, values, column, most=_POINTS).points
    present = values[~np.isnan(values)]
    if not len(present):
        return set()
    grid = np.unique([present.min(), *points[~np.isnan(points)], present.max()])
    moves: set[int] = set()
    for some in (rows[:_FIRST_ROWS], rows[_FIRST_ROWS:]):
        if len(some) and len(moves) < 2:
            curves = individual_dependence(model, some, column, grid)
            rounding = _ROUNDING * np.abs(curves).max()
            for sign in (1, -1):
                if (sign * curves - np.minimum.accumulate(sign * curves)).max() > rounding:
                    moves.add(sign)
    return moves
