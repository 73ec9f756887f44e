"""Writing files: whole or not at all, beside other processes, and privately if they hold personal data.

Other accounts get no access to a private file. The owner's group gets what the umask allows or, in a folder
that was set up for sharing with ``chmod g+s``, the access that it has to that folder.
"""

import os
import shutil
import stat
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import FileIO
from pathlib import Path

from evenscore.core.errors import InputError

if sys.platform != "win32":
    import fcntl


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """Yield a path to build a file or folder at, which takes the target's place if the block succeeds."""
    target = target.resolve()
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        workspace = Path(tempfile.mkdtemp(prefix=f".{target.name}.", dir=target.parent))
    except OSError as error:
        raise InputError(f"Cannot write {target}: {error.strerror}. Choose another place.") from error
    draft, previous = workspace / target.name, workspace / f"{target.name}.previous"
    try:
        yield draft
        if target.is_dir() and not draft.is_dir():
            raise InputError(f"Cannot write {target}: it is a folder. Give a file's name.")
        for path in filter(Path.is_file, [draft, *draft.rglob("*")]):
            with path.open("rb+") as file:
                os.fsync(file.fileno())
        if target.is_dir():  # A rename cannot replace a folder that holds files.
            target.rename(previous)
        draft.replace(target)
    finally:
        if previous.exists() and not target.exists():
            previous.rename(target)
        shutil.rmtree(workspace)


def sync(path: Path) -> None:
    """Make a file's contents, or a folder's list of files, survive a loss of power."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def append_whole(file: FileIO, data: bytes | bytearray) -> None:
    """Append all of the data, or, if the disk fills, none of it."""
    size, rest = os.fstat(file.fileno()).st_size, memoryview(data)
    try:
        while rest:
            rest = rest[file.write(rest) :]
    except OSError:
        with suppress(OSError):
            file.truncate(size)
        raise


def lock(file: FileIO, *, wait: bool = True, shared: bool = False) -> bool:
    """Lock a file until it is closed or the process ends, and say whether that succeeded."""
    if sys.platform != "win32":
        try:
            fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | (0 if wait else fcntl.LOCK_NB))
        except BlockingIOError:
            return False
    return True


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


def append_private(path: Path, content: bytes = b"") -> None:
    """Add to a private file that other processes may add to. It is made if need be."""
    with FileIO(path, "a", opener=private_opener) as file:
        if content:  # Making a lock file must not wait for its holder.
            lock(file)
            append_whole(file, content)


def write_private(path: Path, content: bytes) -> None:
    """Write a private file, which appears whole or not at all."""
    with replacing(path) as draft:
        draft.write_bytes(content)
        draft.chmod(draft.stat().st_mode & ~stat.S_IRWXO)
    make_private(path)
