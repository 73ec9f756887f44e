"""Making files and folders that hold personal data.

Other accounts get no access. The owner's group gets what the umask allows or, in a folder that was set up for
sharing with ``chmod g+s``, the access that it has to that folder.
"""

import os
import stat
from contextlib import suppress
from pathlib import Path

from evenscore.core.atomic import replacing


def private_folder(path: Path) -> Path:
    """Make a folder and any missing parents. One that exists is left as it is."""
    if not path.is_dir():
        private_folder(path.parent)
        path.mkdir(0o770, exist_ok=True)
        make_private(path)
    return path


def private_opener(path: str | Path, flags: int) -> int:
    """Make the file private if it is new. Use it as ``open(path, "ab", opener=private_opener)``."""
    is_new = not os.path.lexists(path)
    descriptor = os.open(path, flags, 0o660)
    if is_new:
        make_private(Path(path))
    return descriptor


def make_private(path: Path) -> None:
    """Set the access to something just made. What root makes goes to the folder's owner, who may need it."""
    with suppress(OSError):  # Another account made it first, or the disk has no permissions.
        folder, mode = path.parent.stat(), stat.S_IMODE(path.stat().st_mode) & ~stat.S_IRWXO
        if folder.st_mode & stat.S_ISGID:
            mode |= folder.st_mode & (stat.S_IRWXG if path.is_dir() else stat.S_IRGRP | stat.S_IWGRP)
        path.chmod(mode)
        if os.name == "posix" and os.geteuid() == 0:
            os.lchown(path, folder.st_uid, folder.st_gid)


def write_private(path: Path, content: bytes) -> None:
    """Write a private file, which appears whole or not at all."""
    with replacing(path) as draft:
        draft.write_bytes(content)
        draft.chmod(draft.stat().st_mode & ~stat.S_IRWXO)
    make_private(path)
