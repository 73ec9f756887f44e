"""A bundle: a model, its policy and the evidence for it, kept as one checksummed folder."""

import hashlib
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from evenscore.core.arrays import Matrix, Vector
from evenscore.core.atomic import replacing
from evenscore.core.bundle.manifest import (
    CHECKSUMS_FILE,
    MANIFEST_FILE,
    Checksums,
    Manifest,
    file_hash,
    read_checksums,
    read_manifest,
)
from evenscore.core.errors import InputError, UpstreamError, listing
from evenscore.core.explain.baseline import BASELINE_FILE
from evenscore.core.explain.explainer import Explainer
from evenscore.core.models.links import to_score
from evenscore.core.models.model import Model, StoredModel
from evenscore.core.models.outputs import are_labels, returns_labels
from evenscore.core.models.registry import restore_model
from evenscore.core.policy.scorer import Scorer


@dataclass(frozen=True, repr=False)
class Bundle:
    """A fitted, fairer model. ``evidence`` holds the report and the saved search, by file name."""

    manifest: Manifest
    model: Model
    evidence: Mapping[str, bytes] = field(default_factory=dict)

    def __repr__(self) -> str:
        manifest = self.manifest
        threshold = "" if manifest.threshold is None else f", threshold {manifest.threshold:.4g}"
        return (
            f"<Bundle {manifest.id}: {manifest.model.kind} model, {len(manifest.schema.features)} features, "
            f"{manifest.schema.favorable} scores are favourable{threshold}>"
        )

    @cached_property
    def scorer(self) -> Scorer:
        manifest = self.manifest
        return Scorer(
            self.model, manifest.policy, manifest.schema.favorable, manifest.threshold, manifest.detector
        )

    @cached_property
    def explainer(self) -> Explainer:
        return Explainer(self.scorer, self.manifest.background_values, self.evidence.get(BASELINE_FILE))

    def predict(self, data: Any) -> NDArray[Any]:
        """Predict classes with a classifier, and corrected scores with a regressor."""
        scores, threshold = self._scores(data), self.manifest.threshold
        if self.model.link != "logit" or threshold is None:
            return scores
        return (scores > threshold).astype(np.int64)

    def predict_proba(self, data: Any) -> Matrix:
        """Give each row's corrected probabilities: of the other class, and of the positive one."""
        if self.model.link != "logit":
            raise InputError("The model is a regressor, so it has no probabilities. Call predict.")
        scores = self._scores(data)
        return np.column_stack([1 - scores, scores])

    def _scores(self, data: Any) -> Vector:
        from evenscore.core.data.tables import as_table

        return self.scorer.mitigated(as_table(data).encode(self.manifest.schema.features))

    def model_changed(self) -> bool:
        """Say whether the model's scores for the canary rows differ from when the bundle was made."""
        expected = np.array(self.manifest.canaries)
        if not len(expected):
            return False
        scores = _canary_scores(self.model, self.manifest)
        if are_labels(scores.round(9)) and not are_labels(expected.round(9)):
            raise UpstreamError(f"The upstream cannot be used. {returns_labels()}")
        return not np.allclose(scores, expected, rtol=1e-5, atol=1e-5)

    @classmethod
    def load(cls, folder: str | Path, *, allow_pickle: bool = False, upstream: str | None = None) -> "Bundle":
        """Open a bundle, after checking every file against its checksum.

        ``allow_pickle`` permits a model that could only be stored as a pickle, which runs code as it loads.
        ``upstream`` is the URL of a model server to call in place of the stored model.
        """
        folder = Path(folder)
        manifest = read_manifest(folder)
        model = restore_model(
            manifest.model, manifest.schema.features, folder, allow_pickle=allow_pickle, upstream=upstream
        )
        names = [
            name for name in read_checksums(folder).sha256 if Path(name).stem not in ("manifest", "model")
        ]
        return cls(manifest, model, {name: (folder / name).read_bytes() for name in names})

    def save(self, folder: str | Path) -> None:
        """Write the bundle. A bundle that is there already is replaced only once this one is whole."""
        folder = Path(folder)
        check_destination(folder)
        with replacing(folder) as draft:
            draft.mkdir()
            self.model.save(draft)
            canaries = self.manifest.canaries or tuple(_canary_scores(self.model, self.manifest).tolist())
            manifest = msgspec.structs.replace(self.manifest, canaries=canaries)
            (draft / MANIFEST_FILE).write_bytes(msgspec.json.encode(manifest))
            for name, content in self.evidence.items():
                (draft / name).write_bytes(content)
            checksums = Checksums(
                manifest.format, {path.name: file_hash(path) for path in sorted(draft.iterdir())}
            )
            (draft / CHECKSUMS_FILE).write_bytes(msgspec.json.format(msgspec.json.encode(checksums)))


def describe_model(model: Model) -> tuple[StoredModel, str]:
    """Return a model's entry for a manifest, and the SHA-256 of its native file and that entry."""
    with tempfile.TemporaryDirectory() as folder:
        stored = model.save(Path(folder))
        contents = [path.read_bytes() for path in sorted(Path(folder).iterdir())]
    return stored, hashlib.sha256(b"".join(contents) or msgspec.json.encode(stored)).hexdigest()


def check_destination(folder: Path) -> None:
    """Refuse to put a bundle in the place of anything but another bundle or an empty folder."""
    if folder.is_file():
        raise InputError(
            f"{folder} is a file, so it is left as it is. A bundle is a folder: choose another --out."
        )
    own: set[str] = set()
    with suppress(OSError, UnicodeError, msgspec.DecodeError):
        own = {
            CHECKSUMS_FILE,
            *msgspec.json.decode((folder / CHECKSUMS_FILE).read_bytes(), type=Checksums).sha256,
        }
    present = {path.name for path in folder.iterdir()} if folder.is_dir() else set()
    if others := sorted(present - own - {".DS_Store"}):
        raise InputError(
            f"{folder} holds {listing(others, most=5)}, which no bundle has, so it is left as it is. "
            "Move that away, or choose another --out."
        )


def _canary_scores(model: Model, manifest: Manifest) -> Vector:
    values = manifest.background_values
    return to_score(model.margins(values), model.link) if len(values) else np.empty(0)
