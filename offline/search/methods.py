"""The ways to search, by the name that ``--search`` takes."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeAlias

from evenscore.core.errors import InputError, listing
from evenscore.offline.search.compression import compress
from evenscore.offline.search.task import Proposal, SearchTask
from evenscore.offline.search.transform_proposals import all_transforms, promising_transforms

SearchMethod: TypeAlias = Callable[[SearchTask], Iterable[Proposal]]


def _effects_then_transforms(task: SearchTask) -> Iterator[Proposal]:
    effects = list(compress(task))
    yield from effects
    yield from promising_transforms(task, effects)


METHODS: dict[str, SearchMethod] = {
    "default": _effects_then_transforms,
    "paper": all_transforms,
}


def search_method(name: str) -> SearchMethod:
    if name not in METHODS:
        raise InputError(f"--search is {name!r}. Choose from {listing(METHODS)}.")
    return METHODS[name]
