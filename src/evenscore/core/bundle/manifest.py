"""Everything in a bundle but the model: readable, and checkable, without loading one."""

import hashlib
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct, structs

from evenscore.core.arrays import Matrix
from evenscore.core.bundle.reference import Reference
from evenscore.core.data.groups import Attribute, protected_features
from evenscore.core.data.names import fold_name
from evenscore.core.data.schema import Schema
from evenscore.core.errors import InputError
from evenscore.core.igd.detector import Detector
from evenscore.core.models.model import StoredModel
from evenscore.core.policy.policy import Policy

BUNDLE_FORMAT = 3
"""The format that is written. Every earlier one is read too."""

MANIFEST_FILE = "manifest.json"
CHECKSUMS_FILE = "checksums.json"

_NOT_IN_ID = ("canaries", "transformed_canaries", "provenance")


class Manifest(Struct, frozen=True, dict=True, kw_only=True):
    """The contents of ``manifest.json``.

    ``threshold`` is the cut-off on the corrected score, and ``tiers`` are others. ``original_threshold``
    and ``original_tiers`` are those in use on the original score, and are the same unless they are given.

    ``background`` is a small sample of encoded rows that reasons are measured against, and ``canaries``
    are the model's own scores for them. ``transformed_canaries`` are its scores for them after the
    policy's transforms. ``provenance`` is JSON for people to read. ``stored_id`` is the id of a bundle that
    was made in format 1 or 2.
    """

    schema: Schema
    model: StoredModel
    model_hash: str
    policy: Policy = Policy()
    threshold: float | None = None
    original_threshold: float | None = None
    tiers: tuple[float, ...] = ()
    original_tiers: tuple[float, ...] = ()
    attributes: tuple[Attribute, ...] = ()
    detector: Detector | None = None
    reference: Reference | None = None
    background: tuple[tuple[float | None, ...], ...] = ()
    canaries: tuple[float, ...] = ()
    transformed_canaries: tuple[float, ...] = ()
    provenance: dict[str, Any] = {}
    stored_id: str | None = None

    def __post_init__(self) -> None:
        if self.original_threshold is None:
            structs.force_setattr(self, "original_threshold", self.threshold)
        if not self.original_tiers:
            structs.force_setattr(self, "original_tiers", self.tiers)

    @cached_property
    def background_values(self) -> Matrix:
        return np.array(self.background, dtype=np.float64).reshape(-1, len(self.schema.features))

    @cached_property
    def protected_features(self) -> tuple[str, ...]:
        """Name the features that give an attribute away: itself, or an indicator such as ``is_female``."""
        found = protected_features(self.schema.names, self.attributes)
        values = {fold_name(value) for each in self.attributes for value in each.values}
        for name, column in zip(self.schema.names, self.background_values.T, strict=True):
            folded = fold_name(name)
            named = any(f"_{fold_name(each.name)}_" in f"_{folded}_" for each in self.attributes)
            if (named or folded.removeprefix("is_") in values) and np.isin(column, (0, 1)).all():
                found.append(name)
        return tuple(name for name in self.schema.names if name in found)

    @cached_property
    def id(self) -> str:
        """Name the bundle by all that a decision, the log or the monitor depends on.

        Empty fields are left out, so that adding one to the format changes no bundle's id.
        """
        fields = structs.asdict(self).items()
        return self.stored_id or _short_hash(
            {
                name: value
                for name, value in sorted(fields)
                if name not in _NOT_IN_ID and value not in (None, ())
            }
        )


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
    number = read_checksums(folder).format
    content = (folder / MANIFEST_FILE).read_bytes()
    try:
        manifest = msgspec.json.decode(content, type=Manifest)
    except msgspec.DecodeError as error:
        raise _damaged(folder, f"{MANIFEST_FILE} cannot be read ({error})") from error
    if number >= 3:
        return manifest
    # Formats 1 and 2 made the id from these fields alone, as they stand in the file.
    stored = msgspec.json.decode(content, type=dict[str, msgspec.Raw])
    named_by = [stored.get(name) for name in ("schema", "model_hash", "policy", "threshold", "detector")]
    return structs.replace(
        manifest, stored_id=_short_hash(named_by), original_threshold=_reported_threshold(folder, manifest)
    )


def _reported_threshold(folder: Path, manifest: Manifest) -> float | None:
    """Find the original model's cut-off, which formats 1 and 2 kept only in the report."""
    if manifest.threshold is None or not (report := folder / "report.json").exists():
        return None
    threshold: float | None = msgspec.json.decode(report.read_bytes()).get("before", {}).get("threshold")
    return threshold


def _short_hash(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(value)).hexdigest()[:12]


def _damaged(folder: Path, cause: str) -> InputError:
    return InputError(f"The bundle {folder} is damaged: {cause}. Restore it from a copy, or fit it again.")
