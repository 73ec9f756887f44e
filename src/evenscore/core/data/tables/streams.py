"""Opening a text file, which may be compressed or the one file in a zip."""

import codecs
import io
import zipfile
from pathlib import Path
from typing import IO

import pyarrow as pa

from evenscore.core.errors import InputError, listing


def inner_suffix(path: Path) -> str:
    """Give the suffix of the file itself, without that of its compression."""
    if path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path) as archive:
            return Path(_only_member(archive)).suffix.lower()
    return Path(path.name.lower().removesuffix(".gz")).suffix


def open_bytes(path: Path) -> IO[bytes]:
    if path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path) as archive:
            return archive.open(_only_member(archive))
    stream: IO[bytes] = pa.input_stream(path)
    return stream


def open_text(path: Path, encoding: str) -> io.TextIOWrapper:
    """Open a text file past any byte-order mark."""
    encoding = "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding
    return io.TextIOWrapper(open_bytes(path), encoding, newline="")


def _only_member(archive: zipfile.ZipFile) -> str:
    # macOS adds hidden files of its own to each zip that it makes.
    files = [each for each in archive.infolist() if not (each.is_dir() or Path(each.filename).name[0] == ".")]
    names = [each.filename for each in files]
    if len(files) != 1:
        raise InputError(f"{archive.filename} holds {listing(names) or 'no file'}. Unzip it, and give one.")
    if files[0].flag_bits & 1:
        raise InputError(f"{archive.filename} needs a password. Unzip it, and give {names[0]!r}.")
    return names[0]
