"""The ways to search, by the name that ``--search`` takes."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import TypeAlias

import msgspec

from evenscore.core.errors import InputError, listing
from evenscore.offline.search.compression import PRICES, compress
from evenscore.offline.search.task import Proposal, SearchTask
from evenscore.offline.search.transform_proposals import all_transforms, promising_transforms

SearchMethod: TypeAlias = Callable[[SearchTask], Iterable[Proposal]]


def _effects_then_transforms(task: SearchTask) -> Iterator[Proposal]:
    effects = list(compress(task))
    yield from effects
    yield from promising_transforms(task, effects)
    settings = task.settings
    if settings.calibration == "linear" and not settings.keep_calibration:
        # A coarser path that stays calibrated, which selection prefers where it costs little more.
        calibrated = replace(task, settings=msgspec.structs.replace(settings, keep_calibration=True))
        yield from compress(calibrated, prices=PRICES[3::2])


METHODS: dict[str, SearchMethod] = {
    "default": _effects_then_transforms,
    "paper": all_transforms,
}


def search_method(name: str) -> SearchMethod:
    if name not in METHODS:
        raise InputError(f"--search is {name!r}. Choose from {listing(METHODS)}.")
    return METHODS[name]
