"""What the monitor watches, from the user's options and from bundles' manifests, through any roll-out."""

import logging
import math
import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, Protocol, TypeAlias

import numpy as np

from evenscore.core.arrays import Mask, Vector
from evenscore.core.bundle.manifest import CHECKSUMS_FILE, Manifest, read_manifest
from evenscore.core.bundle.reference import Baseline, Reference
from evenscore.core.data.groups import LARGEST_VALUE, Attribute
from evenscore.core.data.names import TRUTH_WORDS, find_value, fold_name, fold_value
from evenscore.core.data.schema import Favorable
from evenscore.core.errors import InputError, as_written, listing
from evenscore.core.kafka.avro import SchemaRegistry
from evenscore.core.metrics.histogram import Binned
from evenscore.monitoring.options import WatchOptions

FIELDS = ("id", "time", "score", "original_score", "decision", "group", "groups", "label", "bundle")
GRID_CELLS = 2000
MAX_WINDOWS = 6
NAME_THE_ATTRIBUTE = "Name each one's attribute, as in `--reference disabled=no --reference citizen=yes`."

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_ROUNDING = 1e-5  # Summed in float32, a forest's probabilities stray past 0 and 1.
_NAMED = re.compile(r"(\w[^=<>!]*)=(.+)")
MAX_EARLIER = 16
_RETRY_SECONDS = 2.0

_log = logging.getLogger(__name__)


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
class References:
    """What ``--reference`` says. ``ATTRIBUTE=VALUE`` is for one attribute, a bare value for the rest."""

    given: tuple[str, ...]

    @cached_property
    def named(self) -> dict[str, tuple[str, str]]:
        """Give the attribute and the value of each text that names both."""
        matches = {text: _NAMED.fullmatch(text) for text in self.given}
        return {text: (match[1].strip(), match[2].strip()) for text, match in matches.items() if match}

    def find(self, attribute: str, value: str) -> tuple[str, str] | None:
        """If a group is a reference, return the text that says so and its spelling of the value."""
        own = {
            wanted: text
            for text, (name, wanted) in self.named.items()
            if fold_name(name) == fold_name(attribute)
        }
        texts = own or {text: text for text in self.given}  # A bare value may hold an equals sign too.
        found = find_value(value, texts)
        return None if found is None else (texts[found], found)


@dataclass(frozen=True)
class BundleSettings:
    """How one bundle's rows are counted and judged.

    ``score_range`` is where the histograms are fine. If ``unbounded``, the model can score beyond it.
    """

    name: str
    attributes: tuple[Attribute, ...]
    reference: Reference | None
    limits: Mapping[tuple[str, str], float]
    favorable: Favorable
    score_range: tuple[float, float]
    unbounded: bool
    threshold: float | None

    @cached_property
    def grid(self) -> Vector:
        """Cut the range evenly. Beyond it, cells grow by a twentieth each, and far out tenfold."""
        low, high = self.score_range
        even = np.linspace(low, high, GRID_CELLS + 1)
        if not self.unbounded:
            return even
        near = np.cumsum((high - low) / GRID_CELLS * 1.05 ** np.arange(380))
        far = np.geomspace(near[-1], 2 * LARGEST_VALUE, 100)[1:]
        return np.concatenate([low - far[::-1], low - near[::-1], even, high + near, high + far])

    @property
    def probabilities(self) -> bool:
        return self.score_range == (0, 1) and not self.unbounded

    def can_give(self, scores: Vector) -> Mask:
        low, high = self.score_range
        room = LARGEST_VALUE if self.unbounded else _ROUNDING * (high - low)
        return (low - room <= scores) & (scores <= high + room)

    def binned(self, scores: Vector) -> Binned:
        return Binned.on(self.grid, scores, even=not self.unbounded)

    def counts_as(self, other: "BundleSettings") -> bool:
        """Say whether the same rows would give the same tallies under other settings."""
        return replace(self, name=other.name, attributes=other.attributes, limits=other.limits) == other

    def baseline(self, attribute: str, group: str) -> Baseline | None:
        baselines = self.reference.baselines if self.reference else ()
        return next((one for one in baselines if (one.attribute, one.group) == (attribute, group)), None)


@dataclass(frozen=True)
class MonitorSettings:
    """Make one with ``configure``.

    ``bundles`` has at least one, which is called ``none`` if no manifest was given. Groups are then learnt
    from the stream. ``fields`` maps our names to a plain event's keys.
    """

    bundles: Mapping[str, BundleSettings]
    references: References
    limit: float | None
    windows: tuple[Window, ...]
    min_group_size: int
    fields: Mapping[str, str]
    remember: int
    schema_registry: SchemaRegistry | None

    @property
    def first(self) -> BundleSettings:
        return next(iter(self.bundles.values()))

    @property
    def longest(self) -> int:
        return self.windows[-1].seconds

    def bundle(self, name: str) -> BundleSettings:
        """Return a bundle's settings. One that was not given has the first's limits, and no baseline."""
        return self.bundles.get(name) or self._unknown_bundle

    @cached_property
    def _unknown_bundle(self) -> BundleSettings:
        return replace(self.first, reference=None)

    def limit_for(self, bundle: str, attribute: str, group: str) -> float | None:
        return self.bundle(bundle).limits.get((attribute, group)) if self.limit is None else self.limit


def configure(*manifests: Manifest | None, **keywords: Any) -> MonitorSettings:
    """Check the options of ``evenscore monitor``, and fill in what the bundles know."""
    options = WatchOptions.of(keywords)
    references = _references(options.reference)
    bundles: dict[str, BundleSettings] = {}
    for manifest in manifests or [None]:
        _check_references(references, manifest.attributes if manifest else ())
        bundle = _bundle_settings(manifest, options)
        bundles.setdefault(bundle.name, bundle)
    if options.limit is not None and not 0 <= options.limit < math.inf:
        raise InputError(f"--limit is {options.limit}. Give a W1 of 0 or more, in the score's units.")

    lengths = [options.window] if isinstance(options.window, str) else options.window
    windows = sorted({Window.parse(text) for text in lengths}, key=lambda one: (one.seconds, one.name))
    if not 1 <= len(windows) <= MAX_WINDOWS:
        raise InputError(f"--window has {len(windows)} lengths. Give from 1 to {MAX_WINDOWS}.")
    return MonitorSettings(
        bundles=bundles,
        references=references,
        limit=options.limit,
        windows=tuple(windows),
        min_group_size=options.min_group_size,
        fields=field_names(options.field or {}),
        remember=options.remember,
        schema_registry=SchemaRegistry(options.schema_registry) if options.schema_registry else None,
    )


def _bundle_settings(manifest: Manifest | None, options: WatchOptions) -> BundleSettings:
    favorable, threshold = options.favorable, options.threshold
    if manifest and favorable not in (None, manifest.schema.favorable):
        raise InputError(
            f"--favorable is {favorable}, but the bundle's is {manifest.schema.favorable}. Leave it out."
        )
    favorable = manifest.schema.favorable if manifest else favorable
    if favorable is None:
        raise InputError("Give a bundle, or say with --favorable whether a high or a low score is good.")

    reference = manifest.reference if manifest else None
    low, high = options.score_range or (reference.score_range if reference else (0, 1))
    if not 0 < high - low < math.inf:
        raise InputError(f"--score-range is {low:g},{high:g}. Give the lowest score and then the highest.")
    if threshold is None:
        threshold = manifest.threshold if manifest else 0.5 if (low, high) == (0, 1) else None
    elif not low <= threshold <= high:
        raise InputError(f"--threshold is {threshold}, outside {low} to {high}. Change it or --score-range.")
    return BundleSettings(
        name=manifest.id if manifest else "none",
        attributes=manifest.attributes if manifest else (),
        reference=reference,
        limits={(one.attribute, one.group): one.limit for one in (reference.baselines if reference else ())},
        favorable=favorable,
        score_range=(low, high),
        unbounded=manifest is not None and manifest.model.link != "logit",
        threshold=threshold,
    )


def _references(given: Mapping[str, object] | Sequence[str] | str) -> References:
    if isinstance(given, Mapping):
        given = [f"{attribute}={value}" for attribute, value in given.items()]
    texts = map(str, given) if isinstance(given, list | tuple) else [str(given)]
    return References(tuple(dict.fromkeys(texts)))


def _check_references(references: References, attributes: Sequence[Attribute]) -> None:
    if attributes:
        used = {found[0] for one in attributes if (found := references.find(one.name, one.reference))}
        if unused := [text for text in references.given if text not in used]:
            own = listing(f"{one.name}={one.reference}" for one in attributes)
            raise InputError(f"--reference is {unused[0]!r}, but the bundle's is {own}. Leave it out.")
    elif not references.given:
        raise InputError(
            "Give a bundle, or name with --reference the group that the others are compared with."
        )
    elif {TRUTH_WORDS.get(fold_value(text)) for text in references.given} >= {0, 1}:
        raise InputError(f"--reference has both yes and no, which is ambiguous. {NAME_THE_ATTRIBUTE}")


def field_names(renamed: Mapping[str, str]) -> dict[str, str]:
    if unknown := [name for name in renamed if name not in FIELDS]:
        raise InputError(f"--field names {listing(unknown)}. The fields are {listing(FIELDS)}.")
    if len(set(renamed.values())) < len(renamed) or not all(
        re.fullmatch(r'[^"\\\x00-\x1f]+', name) for name in renamed.values()
    ):
        raise InputError("--field needs a key of its own for each field, as in `--field score=probability`.")
    return {name: name for name in FIELDS if name not in renamed.values()} | dict(renamed)


class _Bundle(Protocol):
    """All that the monitor needs of a ``Bundle``, whose own module would load the models."""

    @property
    def manifest(self) -> Manifest: ...


Bundles: TypeAlias = _Bundle | str | Path | Sequence[_Bundle | str | Path] | None


class WatchedBundles:
    """Keeps the settings up to date with what the paths hold, and with what they held before."""

    def __init__(self, given: Bundles, options: WatchOptions) -> None:
        listed: Sequence[Any] = given if isinstance(given, list | tuple) else [] if given is None else [given]
        bundles = [
            Path(one).absolute() if isinstance(one, str | PathLike) else one.manifest for one in listed
        ]
        self._options = options.given_for(WatchOptions)
        self._paths = {index: one for index, one in enumerate(bundles) if isinstance(one, Path)}
        self._stamps = {index: _stamp(path) for index, path in self._paths.items()}
        self._current = [read_manifest(one) if isinstance(one, Path) else one for one in bundles]
        self._earlier: list[Manifest] = []
        self._failed_at: dict[int, float] = {}
        self.settings = configure(*self._current, **self._options)

    @property
    def failed(self) -> bool:
        return bool(self._failed_at)

    def refresh(self) -> bool:
        """Read each path that has changed, and say whether the settings did. It costs a ``stat`` a path."""
        before = self.settings
        for index, path in self._paths.items():
            stamp, failed_at = _stamp(path), self._failed_at.get(index, math.inf)
            if stamp != self._stamps[index] or time.monotonic() - failed_at > _RETRY_SECONDS:
                self._stamps[index] = stamp
                self._read(index, path)
        return self.settings is not before

    def _read(self, index: int, path: Path) -> None:
        try:
            manifest, replaced = read_manifest(path), self._current[index]
            if manifest != replaced:
                current = [*self._current[:index], manifest, *self._current[index + 1 :]]
                earlier = [replaced, *(one for one in self._earlier if one.id != replaced.id)][:MAX_EARLIER]
                self.settings = configure(*current, *earlier, **self._options)
                self._current, self._earlier = current, earlier
                _log.info("%s is now bundle %s.", path, manifest.id)
            self._failed_at.pop(index, None)
        except (InputError, OSError) as error:
            if index not in self._failed_at:
                _log.warning("The monitor keeps the bundle that it had: %s", as_written(error))
            self._failed_at[index] = time.monotonic()


def _stamp(bundle: Path) -> tuple[int, ...]:
    try:
        status = (bundle / CHECKSUMS_FILE).stat()
    except OSError:
        return ()
    return status.st_ino, status.st_ctime_ns, status.st_size
