"""What lets a reader tell which data and which code gave a result."""

import hashlib
import os
import shlex
from collections.abc import Iterator, Mapping, Sequence
from importlib.metadata import version
from pathlib import Path

import numpy as np
from msgspec import Struct, to_builtins

from evenscore.core.arrays import Matrix, Vector
from evenscore.core.bundle.manifest import CHECKSUMS_FILE
from evenscore.core.data.groups import Groups
from evenscore.core.data.segments import Segment
from evenscore.core.data.tables import TableFile
from evenscore.core.decision_log.layout import is_log
from evenscore.core.models.upstream.endpoint import Endpoint, without_query
from evenscore.core.options import Options, ReadOptions

_LIBRARIES = ("evenscore", "lightgbm", "numpy", "optuna", "scikit-learn", "scipy")


class Run(Struct, frozen=True):
    """The command that repeats a call, the SHA-256 of each file that it read, and the caller's notes.

    Files go by their names without their folders, so the record is the same on every machine. What was given
    as a Python object is a word in capitals in the command, such as ``DATA``.
    """

    command: str
    files: dict[str, str]
    notes: dict[str, str]


def record_run(command: str, options: Options, **arguments: object) -> Run:
    """Record a call. ``arguments`` are the command's positional ones, in order."""
    files: dict[str, str] = {}

    def named(source: object, placeholder: str) -> str:
        source = source.path if isinstance(source, TableFile) else source
        if not isinstance(source, str | Path):
            return placeholder
        if str(source).startswith(("http://", "https://")):
            return without_query(str(source))
        file, function = str(source).rsplit(":", 1) if ".py:" in str(source) else (str(source), "")
        name = Path(file).resolve().name if Path(file).is_dir() else Path(file).name
        own = dict(_hashes(Path(file), name))
        if any(files.get(key, digest) != digest for key, digest in own.items()):  # Two files share a name.
            name, own = file, dict(_hashes(Path(file), file))
        files.update(own)
        return f"{name}:{function}" if function else name

    words = ["evenscore", command, *(named(value, name.upper()) for name, value in arguments.items())]
    given, declared = options.given, options.declared()
    if isinstance(given.get("model"), Endpoint):
        words += _upstream_flags(given.pop("model"))
    for name, value in given.items():
        if declared[name].metavar in ("FILE", "BUNDLE") and value is not None:
            each = value if declared[name].repeat and isinstance(value, list | tuple) else [value]
            given[name] = [named(source, name.upper()) for source in each]
    words += type(options)(**given).arguments()
    for source in arguments.values():
        if isinstance(source, TableFile):
            words += ReadOptions(**source.given_for(ReadOptions)).arguments()
    words += ["--out", "repeated"]
    notes: Mapping[str, object] = given.get("note") or {}
    return Run(shlex.join(words), files, {str(key): str(text) for key, text in notes.items()})


def _upstream_flags(endpoint: Endpoint) -> Iterator[str]:
    """Leave out the URL's query, which may hold a key."""
    yield from ("--upstream", without_query(endpoint.url))
    for name, value in to_builtins(endpoint).items():
        if name in ("protocol", "field", "output", "batch_rows", "budget"):
            yield from (f"--upstream-{name.replace('_', '-')}", str(value))


def _hashes(path: Path, name: str) -> Iterator[tuple[str, str]]:
    """Hash a file, or each in a folder. A missing one is left for its reader to complain of."""
    if is_log(path):  # Its files grow and merge. The data hash covers the rows that were read.
        return
    listed = sorted(path.rglob("*")) if path.is_dir() else [path]
    if path / CHECKSUMS_FILE in listed:  # A bundle, whose other files' hashes are in this one.
        listed = [path / CHECKSUMS_FILE]
    for file in listed:
        if os.path.isfile(file) and os.access(file, os.R_OK):  # noqa: PTH113
            with file.open("rb") as content:
                digest = hashlib.file_digest(content, "sha256").hexdigest()
            yield (name / file.relative_to(path)).as_posix(), digest


def data_hash(values: Matrix, labels: Vector | None, groups: Groups, segments: Sequence[Segment]) -> str:
    """Return the SHA-256 of the rows as they were read, which is the same from any file format."""
    digest = hashlib.sha256()
    outcomes = () if labels is None else (labels,)
    for array in (values, *outcomes, *groups.membership.T, *(segment.mask for segment in segments)):
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()


def versions() -> dict[str, str]:
    return {library: version(library) for library in _LIBRARIES}
