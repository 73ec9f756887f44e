"""Following the bundles' folders through a roll-out."""

import logging
import math
import time
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any, Protocol, TypeAlias

from evenscore.core.bundle.manifest import CHECKSUMS_FILE, Manifest, read_manifest
from evenscore.core.errors import InputError, as_written
from evenscore.monitoring.options import WatchOptions
from evenscore.monitoring.settings import configure

MAX_EARLIER = 16
_RETRY_SECONDS = 2.0
_log = logging.getLogger(__name__)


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
        self._given, self._options = bundles, options.given_for(WatchOptions)
        self._stamps = [_stamp(bundle) for bundle in bundles]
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
        for index, path in enumerate(self._given):
            if isinstance(path, Path):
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


def _stamp(bundle: Manifest | Path) -> tuple[int, ...]:
    if not isinstance(bundle, Path):
        return ()
    try:
        status = (bundle / CHECKSUMS_FILE).stat()
    except OSError:
        return ()
    return status.st_ino, status.st_ctime_ns, status.st_size
