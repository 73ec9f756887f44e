"""Adapters that make users' models into a ``Model``. Each library is imported only when it is needed."""

from collections.abc import Collection
from importlib import import_module
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from evenscore.core.data.schema import Feature
from evenscore.core.errors import InputError
from evenscore.core.models.model import Model, StoredModel
from evenscore.core.models.storage import load_pickle, load_skops
from evenscore.core.models.upstream.endpoint import Endpoint

if TYPE_CHECKING:
    from evenscore.core.data.tables import Table

_ADAPTERS = {
    "catboost": "CatBoostModel",
    "function": "FunctionModel",
    "lightgbm": "LightGBMModel",
    "onnx": "OnnxModel",
    "remote": "RemoteModel",
    "sklearn": "SklearnModel",
    "xgboost": "XGBoostModel",
}
_KINDS_BY_SUFFIX = {".json": "xgboost", ".ubj": "xgboost", ".cbm": "catboost", ".onnx": "onnx"}
_PICKLE_SUFFIXES = (".pkl", ".pickle", ".joblib", ".sav")


def adapt_model(
    source: Any,
    table: "Table",
    *,
    positive: object = None,
    not_features: Collection[str] = (),
    allow_pickle: bool = False,
) -> Model:
    """Adapt a fitted model, a model file, a URL or a callable to the rows of a table.

    The score is the probability of ``positive``. ``not_features`` matters for a model that does not
    know its features' names, which takes the table's other columns in order.
    """
    if isinstance(source, str) and source.startswith(("http://", "https://")):
        source = Endpoint.configured({}, url=source)
    elif isinstance(source, str | PathLike):
        source = _open(Path(source), allow_pickle=allow_pickle)
    source = getattr(source, "best_estimator_", source)  # What a search over hyperparameters predicts with.
    if Model in type(source).__mro__:
        model: Model = source
    else:
        model = _adapter(_kind(source)).adapt(source, table, positive=positive, not_features=not_features)
    return model


def restore_model(
    stored: StoredModel,
    features: tuple[Feature, ...],
    folder: Path,
    *,
    allow_pickle: bool = False,
    upstream: str | None = None,
) -> Model:
    """Bring back the model that ``Model.save`` wrote, or call ``upstream`` in its place."""
    if upstream or stored.kind == "remote":
        own = {"scored_class": stored.settings.get("scored_class")}
        endpoint = Endpoint.configured(stored.settings if stored.kind == "remote" else own, url=upstream)
        remote: Model = _adapter("remote")(endpoint, features, stored.link)
        return remote
    options = {"allow_pickle": allow_pickle} if stored.kind in ("sklearn", "function") else {}
    model: Model = _adapter(stored.kind).restore(stored, features, folder, **options)
    return model


def _open(path: Path, *, allow_pickle: bool) -> Any:
    """Load a file that holds Python objects. Leave a library's own file to its adapter."""
    script, _, name = str(path).rpartition(":")
    is_function = script.endswith(".py")
    path = Path(script) if is_function else path
    if not path.is_file():
        raise InputError(f"There is no model file {path}. Check --model.")
    if is_function or path.suffix == ".py":
        from evenscore.core.models.adapters.function import load_function

        return load_function(path, name if is_function else "predict")
    if path.suffix.lower() == ".skops":
        return load_skops(path, allow_pickle=allow_pickle)
    if any(suffix.lower() in _PICKLE_SUFFIXES for suffix in path.suffixes):
        return load_pickle(path, allow_pickle=allow_pickle)
    return path


def _kind(source: object) -> str:
    if isinstance(source, Endpoint):
        return "remote"
    if isinstance(source, Path):
        return _KINDS_BY_SUFFIX.get(source.suffix.lower(), "lightgbm")
    libraries = {base.__module__.partition(".")[0] for base in type(source).__mro__}
    for kind in ("lightgbm", "xgboost", "catboost", "onnx", "sklearn"):
        if kind in libraries:
            return kind
    if callable(source):
        return "function"
    raise InputError(
        f"A {type(source).__name__} is not a model that evenscore knows. Pass a function that takes "
        "a pandas DataFrame and returns its scores."
    )


def _adapter(kind: str) -> Any:
    if kind not in _ADAPTERS:
        raise InputError(
            f"The bundle holds a {kind!r} model, which this evenscore cannot load. Upgrade evenscore."
        )
    return getattr(import_module(f"{__package__}.adapters.{kind}"), _ADAPTERS[kind])
