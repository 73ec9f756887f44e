"""A bundle: a model, its policy and the evidence for it, kept as one checksummed folder.

It remembers its model's scores for a few canary rows, to notice when the model answers differently.
"""

import hashlib
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from msgspec import structs
from numpy.typing import NDArray

from evenscore.core.arrays import Matrix, Vector
from evenscore.core.atomic import replacing
from evenscore.core.bundle.manifest import (
    BUNDLE_FORMAT,
    CHECKSUMS_FILE,
    MANIFEST_FILE,
    Checksums,
    Manifest,
    file_hash,
    read_checksums,
    read_manifest,
)
from evenscore.core.errors import InputError, UpstreamError, listing, warn
from evenscore.core.explain.explainer import BASELINE_FILE, Explainer, is_of_trees
from evenscore.core.metrics.decisions import decide
from evenscore.core.models.links import to_score
from evenscore.core.models.model import Model, StoredModel
from evenscore.core.models.outputs import are_labels, returns_labels
from evenscore.core.models.registry import restore_model
from evenscore.core.models.upstream.endpoint import RowsRefusedError
from evenscore.core.policy.scorer import Scorer


@dataclass(frozen=True, repr=False)
class Bundle:
    """A model with its correction: all that scoring, serving and monitoring need.

    ``fit`` makes one, ``save`` writes it as a folder, and ``Bundle.load`` opens that folder.

    Attributes
    ----------
    manifest : Manifest
        The features, the correction, the threshold and the provenance. ``manifest.id`` names the bundle in
        answers, events and metrics.
    model : Model
        The original model.
    evidence : mapping of str to bytes
        The report and the saved search, by file name.
    stored_model : Model, optional
        The bundle's own model, which gives the reasons while a server answers in its place.

    Examples
    --------
    >>> rows = evenscore.lending(3000)
    >>> groups = {"group": "sex", "reference": "male", "favorable": "low"}
    >>> fitted = evenscore.fit(rows, label="default", positive=1, bias_cut=0.3, igd="off", **groups)
    >>> fitted.bundle.save("bundle")
    >>> bundle = evenscore.Bundle.load("bundle")
    >>> bundle.predict_proba(rows.head(3)).shape
    (3, 2)
    >>> sorted(set(bundle.predict(rows).tolist()))
    [0, 1]
    """

    manifest: Manifest
    model: Model
    evidence: Mapping[str, bytes] = field(default_factory=dict)
    stored_model: Model | None = None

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
        scorer = replace(self.scorer, model=self.stored_model or self.model)
        return Explainer(scorer, self.manifest.background_values, self.evidence.get(BASELINE_FILE))

    def predict(self, data: Any) -> NDArray[Any]:
        """Predict classes with a classifier, and corrected scores with a regressor.

        ``data`` is a path, a ``TableFile``, a frame, a dict of columns or an array. A class is 1 where the
        corrected score is above the threshold. ``evenscore.score`` also gives decisions, flags and reasons.
        """
        scores, threshold = self._scores(data), self.manifest.threshold
        if self.model.link != "logit" or threshold is None:
            return scores
        return decide(scores, threshold, "high").astype(np.int64)

    def predict_proba(self, data: Any) -> Matrix:
        """Give a classifier's corrected probabilities: of the other class, and then of the positive one."""
        if self.model.link != "logit":
            raise InputError("The model is a regressor, so it has no probabilities. Call predict.")
        scores = self._scores(data)
        return np.column_stack([1 - scores, scores])

    def _scores(self, data: Any) -> Vector:
        from evenscore.core.data.tables import as_table

        return self.scorer.mitigated(as_table(data).encode(self.manifest.schema.features))

    def model_changed(self) -> bool:
        """Say whether any canary row's score has moved by more than 1e-5. This calls a remote model."""
        expected = np.array(self.manifest.canaries)
        if not len(expected):
            return False
        scores = canary_scores(self.model, self.manifest)
        if are_labels(scores.round(9)) and not are_labels(expected.round(9)):
            raise UpstreamError(f"The upstream cannot be used. {returns_labels()}")
        if have_moved(scores, expected):
            return True
        check_fractions(self.model, self.manifest)
        return False

    @classmethod
    def load(cls, folder: str | Path, *, allow_pickle: bool = False, upstream: str | None = None) -> "Bundle":
        """Open a bundle, and check its files against their checksums and its model against its canary rows.

        ``allow_pickle`` permits a model that runs code as it loads. ``upstream`` is a server to call in the
        stored model's place. A bundle that is damaged, too new or scores differently raises ``InputError``.
        """
        folder = Path(folder)
        manifest = read_manifest(folder)
        model = restore_model(
            manifest.model, manifest.schema.features, folder, allow_pickle=allow_pickle, upstream=upstream
        )
        if not model.remote:
            check_stored_model(model, manifest)
        # A server in the model's place cannot write the model's file again, so that is kept for ``save``.
        rewritten = ("manifest",) if model.remote else ("manifest", "model")
        names = [name for name in read_checksums(folder).sha256 if Path(name).stem not in rewritten]
        evidence, trees = {name: (folder / name).read_bytes() for name in names}, None
        if model.remote and is_of_trees(evidence.get(BASELINE_FILE), manifest.policy):
            with suppress(InputError):  # It can score without them, and says why when asked for reasons.
                trees = restore_model(manifest.model, model.features, folder, allow_pickle=allow_pickle)
        return cls(manifest, model, evidence, trees)

    def save(self, folder: str | Path) -> None:
        """Write to a new or empty folder, or replace a folder's bundle once this one is whole."""
        folder = Path(folder)
        check_destination(folder)
        with replacing(folder) as draft:
            draft.mkdir()
            self.model.save(draft)
            manifest = with_canaries(self.model, self.manifest)
            (draft / MANIFEST_FILE).write_bytes(msgspec.json.encode(manifest))
            for name, content in self.evidence.items():
                (draft / name).write_bytes(content)
            checksums = Checksums(
                BUNDLE_FORMAT, {path.name: file_hash(path) for path in sorted(draft.iterdir())}
            )
            (draft / CHECKSUMS_FILE).write_bytes(msgspec.json.format(msgspec.json.encode(checksums)))


def describe_model(model: Model) -> tuple[StoredModel, str]:
    """Return a model's entry for a manifest, and the SHA-256 of its native file and that entry."""
    with tempfile.TemporaryDirectory() as folder:
        stored = msgspec.structs.replace(
            model.save(Path(folder)), gives_both_classes=model.gives_both_classes
        )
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


def canary_scores(model: Model, manifest: Manifest, *, transformed: bool = False) -> Vector:
    values = manifest.background_values
    values = manifest.policy.transform(values) if transformed else values
    return to_score(model.margins(values), model.link) if len(values) else np.empty(0)


def with_canaries(model: Model, manifest: Manifest) -> Manifest:
    """Record the model's scores in a manifest that has none yet."""
    if manifest.canaries:
        return manifest
    if manifest.policy.transforms and not model.remote:
        scores = canary_scores(model, manifest, transformed=True)
        manifest = structs.replace(manifest, transformed_canaries=tuple(scores.tolist()))
    return structs.replace(manifest, canaries=tuple(canary_scores(model, manifest).tolist()))


def check_fractions(model: Model, manifest: Manifest) -> None:
    """Refuse an MLflow server that stands in for a stored model, if its signature cuts corrected values."""
    if not manifest.transformed_canaries or getattr(model, "protocol", None) != "mlflow":
        return
    with suppress(RowsRefusedError):
        if not have_moved(canary_scores(model, manifest, transformed=True), manifest.transformed_canaries):
            return
    raise UpstreamError(
        "The upstream does not score corrected values as the bundle's model does. Its signature may have "
        "integer columns, which lose their fractions. Declare them as doubles, or fit with --upstream."
    )


def have_moved(scores: Vector, expected: Vector | tuple[float, ...]) -> bool:
    return not np.allclose(scores, expected, rtol=1e-5, atol=1e-5)


def check_stored_model(model: Model, manifest: Manifest) -> None:
    """Refuse a model that scores differently here than where its bundle was made."""
    if not manifest.canaries:
        return
    try:
        scores = canary_scores(model, manifest)
    except InputError as error:
        raise _other_environment(manifest, "cannot score its canary rows") from error
    # A model that draws at random moves in every environment.
    if have_moved(scores, manifest.canaries) and not have_moved(canary_scores(model, manifest), scores):
        gap = np.abs(scores - manifest.canaries).max()
        raise _other_environment(manifest, f"scores its canary rows differently, by up to {gap:.2g}")
    if manifest.model.kind in ("function", "sklearn") and not any(item.input_type for item in model.features):
        _warn_if_integers_matter(model, manifest, scores)


def _other_environment(manifest: Manifest, fault: str) -> InputError:
    from importlib.metadata import PackageNotFoundError, version

    changes = []
    for library, recorded in manifest.provenance.get("versions", {}).items():
        with suppress(PackageNotFoundError):
            if version(library) != recorded and library not in ("evenscore", "optuna"):
                changes.append(f"{library} {recorded} (here {version(library)})")
    cause = f"It was made with {', '.join(changes)}" if changes else "Some code that it runs has changed"
    return InputError(
        f"The model in bundle {manifest.id} {fault}. {cause}. Install what the bundle was made with, or fit "
        "it again here."
    )


def _warn_if_integers_matter(model: Model, manifest: Manifest, scores: Vector) -> None:
    """A bundle without input types hands its model 36.0 for 36, which ``get_dummies`` would not recognise."""
    whole = (manifest.background_values % 1 == 0).all(axis=0)
    typed = copy(model)
    typed.features = tuple(
        feature.typed(dtype="int64") if is_whole and feature.categories is None else feature
        for feature, is_whole in zip(model.features, whole, strict=True)
    )
    if not (names := [feature.name for feature in typed.features if feature.input_type]):
        return
    with suppress(InputError):
        if have_moved(canary_scores(typed, manifest), scores):
            warn(
                f"Bundle {manifest.id} hands {listing(names)} to its model as floats, and integers give "
                "other scores. If the model was trained on integers, these scores are wrong: fit it again."
            )
