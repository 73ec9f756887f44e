"""Making files and folders that hold personal data.

Other accounts get no access. The owner's group gets what the umask allows or, in a folder that was set up for
sharing with ``chmod g+s``, the access that it has to that folder.
"""

import os
import stat
from contextlib import suppress
from pathlib import Path


def private_folder(path: Path) -> Path:
    """Make a folder and any missing parents. One that exists is left as it is."""
    if not path.is_dir():
        private_folder(path.parent)
        path.mkdir(0o770, exist_ok=True)
        _share(path, stat.S_IRWXG)
    return path


def private_opener(path: str | Path, flags: int) -> int:
    """Make the file private if it is new. Use it as ``open(path, "ab", opener=private_opener)``."""
    is_new = not os.path.lexists(path)
    descriptor = os.open(path, flags, 0o660)
    if is_new:
        _share(Path(path), stat.S_IRGRP | stat.S_IWGRP)
    return descriptor


def _share(path: Path, most: int) -> None:
    with suppress(OSError):  # Another account made it first, or the disk has no permissions.
        if (folder := path.parent.stat().st_mode) & stat.S_ISGID:
            path.chmod(stat.S_IMODE(path.stat().st_mode) | (folder & most))
