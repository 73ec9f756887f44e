"""How long work tells a caller where it is."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeAlias, TypeVar

Progress: TypeAlias = Callable[[str, float], None]
"""Called with the current step's name, and the share of that step that is done."""

_Item = TypeVar("_Item")


def silent(step: str, done: float) -> None:
    """Report nothing."""


def tracked(items: Iterable[_Item], count: int, step: str, progress: Progress) -> Iterator[_Item]:
    progress(step, 0)
    for done, item in enumerate(items, start=1):
        yield item
        progress(step, done / count)
