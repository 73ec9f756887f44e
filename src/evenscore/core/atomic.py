"""Writing so that a file, a folder or an addition appears whole or not at all, beside other processes."""

import os
import shutil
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
        _flush(draft)
        if target.is_dir():  # A rename cannot replace a folder that holds files.
            target.rename(previous)
        draft.replace(target)
    finally:
        if previous.exists() and not target.exists():
            previous.rename(target)
        shutil.rmtree(workspace)


def _flush(draft: Path) -> None:
    for path in draft.rglob("*") if draft.is_dir() else [draft]:
        if path.is_file():
            with path.open("rb+") as file:
                os.fsync(file.fileno())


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
