"""Canary rows: a few rows whose scores a bundle remembers, to notice that its model answers differently."""

import warnings
from contextlib import suppress
from copy import copy

import numpy as np
from msgspec import structs

from evenscore.core.arrays import Vector
from evenscore.core.bundle.manifest import Manifest
from evenscore.core.errors import EvenscoreWarning, InputError, UpstreamError, listing
from evenscore.core.models.links import to_score
from evenscore.core.models.model import Model
from evenscore.core.models.upstream.endpoint import RowsRefusedError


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
            warnings.warn(
                f"Bundle {manifest.id} hands {listing(names)} to its model as floats, and integers give "
                "other scores. If the model was trained on integers, these scores are wrong: fit it again.",
                EvenscoreWarning,
                stacklevel=4,
            )
