"""Everything in a bundle but the model: readable, and checkable, without loading one."""

import hashlib
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct

from evenscore.core.arrays import Matrix
from evenscore.core.bundle.formats import BUNDLE_FORMAT, format_needed
from evenscore.core.bundle.reference import Reference
from evenscore.core.data.groups import Attribute
from evenscore.core.data.schema import Schema
from evenscore.core.errors import InputError
from evenscore.core.igd.detector import Detector
from evenscore.core.models.model import StoredModel
from evenscore.core.policy.policy import Policy

MANIFEST_FILE = "manifest.json"
CHECKSUMS_FILE = "checksums.json"


class Manifest(Struct, frozen=True, dict=True, kw_only=True):
    """The contents of ``manifest.json``.

    ``background`` is a small sample of encoded rows that reasons are measured against, and ``canaries``
    are the model's own scores for them. ``transformed_canaries`` are its scores for them after the
    policy's transforms. ``provenance`` is JSON for people to read.
    """

    schema: Schema
    model: StoredModel
    model_hash: str
    policy: Policy = Policy()
    threshold: float | None = None
    attributes: tuple[Attribute, ...] = ()
    detector: Detector | None = None
    reference: Reference | None = None
    background: tuple[tuple[float | None, ...], ...] = ()
    canaries: tuple[float, ...] = ()
    transformed_canaries: tuple[float, ...] = ()
    provenance: dict[str, Any] = {}

    @cached_property
    def background_values(self) -> Matrix:
        return np.array(self.background, dtype=np.float64).reshape(-1, len(self.schema.features))

    @cached_property
    def id(self) -> str:
        """Name the bundle, in events and metrics, by all that decides its scores."""
        decisive = (self.schema, self.model_hash, self.policy, self.threshold, self.detector)
        return hashlib.sha256(msgspec.json.encode(decisive)).hexdigest()[:12]

    @property
    def format(self) -> int:
        """The oldest format whose readers give this bundle's scores."""
        return format_needed(self.model, self.schema, self.policy, self.detector, self.attributes)


class Checksums(Struct, frozen=True):
    """The contents of ``checksums.json``: the format number, and each file's SHA-256."""

    format: int
    sha256: dict[str, str] = {}


def file_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def read_checksums(folder: Path) -> Checksums:
    """Read a bundle's list of files, and check every file against it."""
    if not (folder / CHECKSUMS_FILE).is_file():
        cause = f"has no {CHECKSUMS_FILE}" if folder.is_dir() else "is not a folder"
        raise InputError(f"{folder} is not a bundle: it {cause}. Give the folder that `evenscore fit` wrote.")
    try:
        checksums = msgspec.json.decode((folder / CHECKSUMS_FILE).read_bytes(), type=Checksums)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise _damaged(folder, f"{CHECKSUMS_FILE} cannot be read ({error})") from error
    if not 1 <= checksums.format <= BUNDLE_FORMAT:
        raise InputError(
            f"The bundle {folder} has format {checksums.format}, and this evenscore reads formats "
            f"up to {BUNDLE_FORMAT}. Upgrade evenscore."
        )
    for name in sorted({MANIFEST_FILE, *checksums.sha256}):
        if Path(name).name != name or not (folder / name).is_file():
            raise _damaged(folder, f"{name} is missing")
        if file_hash(folder / name) != checksums.sha256.get(name):
            raise _damaged(folder, f"{name} does not match its checksum")
    return checksums


def read_manifest(folder: Path) -> Manifest:
    """Check a bundle's files and read its manifest."""
    read_checksums(folder)
    try:
        return msgspec.json.decode((folder / MANIFEST_FILE).read_bytes(), type=Manifest)
    except msgspec.DecodeError as error:
        raise _damaged(folder, f"{MANIFEST_FILE} cannot be read ({error})") from error


def _damaged(folder: Path, cause: str) -> InputError:
    return InputError(f"The bundle {folder} is damaged: {cause}. Restore it from a copy, or fit it again.")
