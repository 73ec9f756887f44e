"""A bundle: a model, its policy and the evidence for it, kept as one checksummed folder."""

import hashlib
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from evenscore.core.arrays import Matrix, Vector
from evenscore.core.atomic import replacing
from evenscore.core.bundle.canaries import (
    canary_scores,
    check_fractions,
    check_stored_model,
    have_moved,
    with_canaries,
)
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
from evenscore.core.errors import InputError, UpstreamError, listing
from evenscore.core.explain.explainer import BASELINE_FILE, Explainer, is_of_trees
from evenscore.core.metrics.decisions import decide
from evenscore.core.models.model import Model, StoredModel
from evenscore.core.models.outputs import are_labels, returns_labels
from evenscore.core.models.registry import restore_model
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

        Parameters
        ----------
        data : path, TableFile, pandas or Polars DataFrame, Arrow table, dict of columns or array
            The rows. Columns are found by name, and an array's by position.

        Returns
        -------
        ndarray of shape (rows,)
            For a classifier, 1 for the positive class, where the corrected score is above the bundle's
            threshold, and otherwise 0. ``evenscore.score`` also gives decisions, IGD flags and reasons.
        """
        scores, threshold = self._scores(data), self.manifest.threshold
        if self.model.link != "logit" or threshold is None:
            return scores
        return decide(scores, threshold, "high").astype(np.int64)

    def predict_proba(self, data: Any) -> Matrix:
        """Give a classifier's corrected probabilities.

        Parameters
        ----------
        data : path, TableFile, pandas or Polars DataFrame, Arrow table, dict of columns or array
            The rows. Columns are found by name, and an array's by position.

        Returns
        -------
        ndarray of shape (rows, 2)
            The probability of the other class, and then of the positive one.
        """
        if self.model.link != "logit":
            raise InputError("The model is a regressor, so it has no probabilities. Call predict.")
        scores = self._scores(data)
        return np.column_stack([1 - scores, scores])

    def _scores(self, data: Any) -> Vector:
        from evenscore.core.data.tables import as_table

        return self.scorer.mitigated(as_table(data).encode(self.manifest.schema.features))

    def model_changed(self) -> bool:
        """Say whether the model's scores for the canary rows differ from when the bundle was made.

        Returns
        -------
        bool
            True if any has moved by more than 1e-5. For a model on a server, this calls the server.
        """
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

        Parameters
        ----------
        folder : str or Path
            The folder that ``save`` or ``evenscore fit`` wrote.
        allow_pickle : bool, default False
            Permit a model that could only be stored as a pickle, which runs code as it loads.
        upstream : str, optional
            The URL of a model server to call in place of the stored model.

        Returns
        -------
        Bundle

        Raises
        ------
        InputError
            If the bundle is damaged, is of a later format, or scores differently with these libraries.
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
        """Write the bundle. A bundle that is there already is replaced only once this one is whole.

        Parameters
        ----------
        folder : str or Path
            A new or empty folder, or one that holds a bundle and nothing else.
        """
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
