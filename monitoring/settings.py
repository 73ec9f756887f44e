"""What the monitor watches, from a bundle's manifest and the user's options."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from evenscore.core.arrays import Vector
from evenscore.core.bundle.manifest import Manifest
from evenscore.core.bundle.reference import Baseline, Reference
from evenscore.core.data.groups import MIN_GROUP_SIZE, Attribute
from evenscore.core.data.names import find_value
from evenscore.core.data.schema import Favorable, favorable_sign
from evenscore.core.errors import InputError, listing

FIELDS = ("id", "time", "score", "original_score", "decision", "group", "groups", "label", "bundle")
GRID_CELLS = 2000
MAX_WINDOWS = 6

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}


@dataclass(frozen=True)
class Window:
    name: str
    seconds: int

    @classmethod
    def parse(cls, text: str) -> "Window":
        name = text.strip().lower()
        if not re.fullmatch(r"([1-9]\d{0,5}[smhdw]){1,3}", name):
            raise InputError(f"--window is {text!r}. Give a length such as 30s, 10m, 1h or 7d.")
        return cls(name, sum(int(count) * _SECONDS[unit] for count, unit in re.findall(r"(\d+)(\w)", name)))


@dataclass(frozen=True)
class MonitorSettings:
    """Make one with ``configure``.

    ``attributes`` are the bundle's. Without them, groups are learnt from the stream and compared with
    whichever of ``references`` their attribute has. ``fields`` maps our names to a plain event's.
    """

    bundle: str
    reference: Reference | None
    attributes: tuple[Attribute, ...]
    references: tuple[str, ...]
    favorable: Favorable
    score_range: tuple[float, float]
    threshold: float | None
    limit: float | None
    windows: tuple[Window, ...]
    min_group_size: int
    fields: Mapping[str, str]
    remember: int

    @cached_property
    def grid(self) -> Vector:
        return np.linspace(*self.score_range, GRID_CELLS + 1)

    @property
    def longest(self) -> int:
        return self.windows[-1].seconds

    @property
    def probabilities(self) -> bool:
        return self.score_range == (0, 1)

    def reference_for(self, bundle: str) -> Reference | None:
        """Return the distributions to measure drift from, which hold for the given bundle alone."""
        return self.reference if bundle == self.bundle else None

    def baseline(self, attribute: str, group: str) -> Baseline | None:
        baselines = self.reference.baselines if self.reference else ()
        return next((one for one in baselines if (one.attribute, one.group) == (attribute, group)), None)

    def limit_for(self, attribute: str, group: str) -> float | None:
        """Return a group's limit. It holds for every bundle in the stream, so none goes unwatched."""
        baseline = self.baseline(attribute, group)
        return baseline.limit if baseline and self.limit is None else self.limit


def configure(
    manifest: Manifest | None = None,
    *,
    reference: Sequence[str] | str = (),
    favorable: Favorable | None = None,
    window: Sequence[str] | str = ("10m", "1h"),
    limit: float | None = None,
    threshold: float | None = None,
    score_range: tuple[float, float] | None = None,
    min_group_size: int = MIN_GROUP_SIZE,
    field: Mapping[str, str] | None = None,
    remember: int = 500_000,
) -> MonitorSettings:
    """Check the options of ``evenscore monitor``, and fill in what the bundle knows."""
    attributes = manifest.attributes if manifest else ()
    references = tuple(map(str, reference)) if isinstance(reference, list | tuple) else (str(reference),)
    _check_references(references, attributes)
    if manifest and favorable not in (None, manifest.schema.favorable):
        raise InputError(
            f"--favorable is {favorable}, but the bundle's is {manifest.schema.favorable}. Leave it out."
        )
    favorable = manifest.schema.favorable if manifest else favorable
    if favorable is None:
        raise InputError("Give a bundle, or say with --favorable whether a high or a low score is good.")
    favorable_sign(favorable)

    low, high = score_range or (manifest.reference.score_range if manifest and manifest.reference else (0, 1))
    if not 0 < high - low < math.inf:
        raise InputError(f"--score-range is {low:g},{high:g}. Give the lowest score and then the highest.")
    if threshold is None:
        threshold = manifest.threshold if manifest else 0.5 if (low, high) == (0, 1) else None
    elif not low <= threshold <= high:
        raise InputError(f"--threshold is {threshold}, outside {low} to {high}. Change it or --score-range.")
    if limit is not None and not 0 <= limit < math.inf:
        raise InputError(f"--limit is {limit}. Give a W1 of 0 or more, in the score's units.")

    if min_group_size < 2 or remember < 1:
        raise InputError("--min-group-size must be 2 or more, and --remember 1 or more.")

    lengths = [window] if isinstance(window, str) else window
    windows = sorted({Window.parse(text) for text in lengths}, key=lambda one: (one.seconds, one.name))
    if not 1 <= len(windows) <= MAX_WINDOWS:
        raise InputError(f"--window has {len(windows)} lengths. Give from 1 to {MAX_WINDOWS}.")
    return MonitorSettings(
        bundle=manifest.id if manifest else "none",
        reference=manifest.reference if manifest else None,
        attributes=attributes,
        references=references,
        favorable=favorable,
        score_range=(low, high),
        threshold=threshold,
        limit=limit,
        windows=tuple(windows),
        min_group_size=min_group_size,
        fields=_field_names(field or {}),
        remember=remember,
    )


def _check_references(references: Sequence[str], attributes: Sequence[Attribute]) -> None:
    if not attributes and not references:
        raise InputError(
            "Give a bundle, or name with --reference the group that the others are compared with."
        )
    own = [attribute.reference for attribute in attributes]
    for reference in references:
        if own and find_value(reference, own) is None:
            raise InputError(
                f"--reference is {reference!r}, but the bundle's is {listing(own)}. Leave it out."
            )


def _field_names(renamed: Mapping[str, str]) -> dict[str, str]:
    if unknown := [name for name in renamed if name not in FIELDS]:
        raise InputError(f"--field names {listing(unknown)}. The fields are {listing(FIELDS)}.")
    if len(set(renamed.values())) < len(renamed) or not all(
        re.fullmatch(r'[^"\\\x00-\x1f]+', name) for name in renamed.values()
    ):
        raise InputError("--field needs a key of its own for each field, as in --field score=probability.")
    return {name: name for name in FIELDS if name not in renamed.values()} | dict(renamed)
