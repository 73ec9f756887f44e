"""The table of model libraries, and making whatever a user gives into a ``Model``."""

from collections.abc import Collection
from dataclasses import dataclass
from importlib import import_module
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec import structs

from evenscore.core.data.schema import Feature
from evenscore.core.errors import InputError
from evenscore.core.models.model import Model, StoredModel
from evenscore.core.models.model_files import NativeFile, open_model
from evenscore.core.models.upstream.endpoint import Endpoint

if TYPE_CHECKING:
    from evenscore.core.data.tables import Table


@dataclass(frozen=True)
class Library:
    """Where a library's adapter is, as ``module:Class``, and a pattern for the first bytes of its files."""

    adapter: str
    file_start: bytes | None = None


# By the name of the package that a library's objects come from, which is also their kind in a bundle.
LIBRARIES = {
    "lightgbm": Library(".lightgbm:LightGBMModel", rb"(\xef\xbb\xbf)?tree\r?\n"),
    "xgboost": Library(
        ".xgboost:XGBoostModel", rb"\s*\{.{0,40}learner|binf|.{100,200}\0(gbtree|gblinear|dart)"
    ),
    "catboost": Library(".catboost:CatBoostModel", rb"CBM1"),
    "onnx": Library(".onnx:OnnxModel", rb"\x08[\x01-\x30][\x12\x1a\x22\x28\x32\x3a\x42]"),
    "statsmodels": Library(".statsmodels:StatsmodelsModel"),
    "sklearn": Library(".sklearn:SklearnModel"),
    "function": Library(".function:FunctionModel"),
    "remote": Library(".remote:RemoteModel"),
}
_PREDICTING = ("predict_proba", "predict")


def adapt_model(
    source: Any,
    table: "Table",
    *,
    positive: object = None,
    not_features: Collection[str] = (),
    exposure: str | None = None,
    allow_pickle: bool = False,
) -> Model:
    """Adapt a fitted model, a model file or folder, a URL or a callable to the rows of a table.

    The score is the probability of ``positive``. ``not_features`` matters for a model that does not
    know its features' names, which takes the table's other columns in order. With ``exposure``, the
    score is a rate.
    """
    if isinstance(source, str) and source.startswith(("http://", "https://")):
        source = Endpoint.configured({}, url=source)
    elif isinstance(source, str | PathLike):
        starts = {kind: library.file_start for kind, library in LIBRARIES.items()}
        source = open_model(Path(source), starts, allow_pickle=allow_pickle)
    if _package(getattr(type(source), "predict", None)) == "sklearn":
        source = getattr(source, "best_estimator_", source)  # What a search over settings predicts with.
    if Model in type(source).__mro__:
        given: Model = source
        return given
    adapter = _adapter(_kind(source))
    if isinstance(source, NativeFile) and not (source.output and source.kind == "onnx"):
        if source.output:
            raise InputError(f"Only an ONNX model has outputs to choose from. Leave out :{source.output}.")
        source = source.path
    model: Model = adapter.adapt(source, table, positive=positive, not_features=not_features)
    model.features = table.with_read_options(_with_percent(model, table))
    model.gives_both_classes = model.link == "logit" and hasattr(source, "predict_proba")
    if exposure and model.guesses_link and positive is None:
        model.link = "log"
    if model.needs_offset and not (exposure and model.link == "log"):
        raise InputError(
            "The model was trained with an offset, which its scores would lack. If that was the log of the "
            "exposure, name the column with --exposure. Otherwise pass a function that calls the model with "
            "its offset."
        )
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
    model: Model = _adapter(stored.kind).restore(stored, features, folder, allow_pickle=allow_pickle)
    model.gives_both_classes = stored.gives_both_classes
    return model


def _with_percent(model: Model, table: "Table") -> list[Feature]:
    """Let a model's splits say whether it knows 15% as 15 or as 0.15: the wrong scale hardly meets any."""
    features = list(model.features)
    for column, feature in enumerate(() if table.percent else features):
        is_unsettled = table.has(feature.name) and table.has_percentages(feature.name)
        if is_unsettled and (edges := model.thresholds(column)) is not None:
            numbers = table.numbers(feature.name)
            points, fraction = (len(set(edges.searchsorted(numbers / scale))) for scale in (1, 100))
            if not len(edges) or max(points, fraction) > 2 * min(points, fraction):
                features[column] = structs.replace(
                    feature, percent="fraction" if fraction > points else "points"
                )
    return features


def _kind(source: object) -> str:
    if isinstance(source, Endpoint):
        return "remote"
    if isinstance(source, NativeFile):
        return source.kind
    # A subclass that predicts in a way of its own is not its library's model any more.
    methods = [getattr(type(source), name) for name in _PREDICTING if hasattr(type(source), name)]
    packages = {_package(base) for base in type(source).__mro__}
    for kind in LIBRARIES:
        if kind in packages and all(_package(method) == kind for method in methods):
            return kind
    if any(hasattr(source, name) for name in _PREDICTING):
        return "sklearn"
    if callable(source):
        return "function"
    raise InputError(
        f"A {type(source).__name__} is not a model: it has neither predict_proba nor predict. Pass a "
        "fitted model, or a function that takes a pandas DataFrame and returns its scores."
    )


def _package(code: object) -> str:
    return str(getattr(code, "__module__", "")).partition(".")[0]


def _adapter(kind: str) -> Any:
    if kind not in LIBRARIES:
        raise InputError(
            f"The bundle holds a {kind!r} model, which this evenscore cannot load. Upgrade evenscore."
        )
    module, _, name = LIBRARIES[kind].adapter.partition(":")
    return getattr(import_module(module, f"{__package__}.adapters"), name)
