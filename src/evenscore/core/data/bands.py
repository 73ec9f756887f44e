"""Groups made from a number, such as age. A band holds its lower edge."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np

from evenscore.core.errors import InputError


def checked_bands(bands: Mapping[str, Sequence[float] | float] | None) -> dict[str, tuple[float, ...]]:
    """Take each column's edges as users give them."""
    try:
        found = {
            str(name): tuple(np.array(edges, float, ndmin=1).tolist())
            for name, edges in (bands or {}).items()
        }
    except (AttributeError, TypeError, ValueError) as error:
        raise InputError("--bands takes a column and its edges, such as {'age': [40, 62]}.") from error
    for name, edges in found.items():
        if not (edges and np.isfinite(edges).all() and (np.diff(edges) > 0).all()):
            raise InputError(f"--bands for {name!r} is {list(edges)}. Give rising numbers, such as 40,62.")
    return found


def band_names(edges: Sequence[float]) -> tuple[str, ...]:
    """Name the bands between some edges.

    >>> band_names([40, 62])
    ('under 40', '40 to under 62', '62 and over')
    """
    texts = [f"{edge:.15g}" for edge in edges]
    inner = (f"{low} to under {high}" for low, high in pairwise(texts))
    return (f"under {texts[0]}", *inner, f"{texts[-1]} and over")
