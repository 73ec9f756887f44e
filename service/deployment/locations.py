"""Where bundles are, what they are called, and whether what is there has changed."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

from evenscore.core.errors import InputError

Fingerprint: TypeAlias = tuple[tuple[str, int, int, int], ...]

_NAMED = re.compile(r"([\w.-]+)=(.+)", re.DOTALL)


@dataclass(frozen=True)
class BundleLocation:
    """A bundle's folder, or a link to it, and the name that callers ask for."""

    name: str
    path: Path
    is_named: bool = False

    @classmethod
    def parse(cls, text: str) -> "BundleLocation":
        """Read ``NAME=PATH``, or a path, whose last part is then the name."""
        if (named := _NAMED.fullmatch(text)) and not Path(text).exists():
            return cls(named[1], Path(named[2]), is_named=True)
        return cls(Path(text).absolute().name, Path(text))

    def fingerprint(self) -> Fingerprint:
        """Describe the files without reading them. A folder that is absent, or changing, has none."""
        try:
            files = {str(file): file.stat() for file in sorted(self.path.resolve().iterdir())}
        except OSError:
            return ()
        return tuple((name, stat.st_ino, stat.st_size, stat.st_mtime_ns) for name, stat in files.items())


def parse_locations(texts: Sequence[str]) -> list[BundleLocation]:
    locations = [BundleLocation.parse(text) for text in texts]
    names = [location.name for location in locations]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise InputError(
            f"Two bundles are called {repeated[0]!r}. Give each a name of its own, as NAME=PATH."
        )
    return locations
