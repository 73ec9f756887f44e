"""Opening a model's file by its content, and storing Python objects with skops or else as a pickle."""

import io
import json
import re
import runpy
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile, ZipInfo

import numpy as np

from evenscore.core.errors import InputError, listing, warn
from evenscore.core.extras import import_extra

# A pickle, bare or in any of the compressions that joblib writes.
_PICKLE = rb"\x80[\x02-\x05]|c[\w.]+\n\w+\n"
_PICKLE += rb"|\x1f\x8b|\x78[\x01\x5e\x9c\xda]|BZh|\xfd7zXZ|\x5d\0\0|\x04\x22\x4d\x18"
_REMEDY = (
    "Give a file from save_model in LightGBM, XGBoost or CatBoost, an ONNX, skops or pickle file, or an "
    "MLflow folder. Wrap any other model in a function (--model FILE.py:function), or serve it and give "
    "--upstream."
)
SKOPS_FILE = "model.skops"
PICKLE_FILE = "model.pickle"
# Parts of models that hold or check data, beyond those that skops trusts itself. skops names the function
# inside a ``partial``, and each bound method, on its own, so these are no way to reach other code.
_TRUSTED = {
    "builtins.object",
    "collections.OrderedDict",
    "functools.partial",
    "lightgbm.basic.Booster",
    "lightgbm.sklearn.LGBMClassifier",
    "lightgbm.sklearn.LGBMRegressor",
    "numpy.dtype",
    "sklearn.calibration._CalibratedClassifier",
    "sklearn.calibration._SigmoidCalibration",
    "sklearn.compose._column_transformer.make_column_selector",
    "sklearn.ensemble._hist_gradient_boosting.predictor.TreePredictor",
    "sklearn.feature_selection._univariate_selection.f_classif",
    "sklearn.feature_selection._univariate_selection.f_regression",
    "sklearn.neural_network._stochastic_optimizers.AdamOptimizer",
    "sklearn.tree._tree.Tree",
    "sklearn.utils._bunch.Bunch",
    "sklearn.utils.validation.check_array",
    "xgboost.core.Booster",
    "xgboost.sklearn.XGBClassifier",
    "xgboost.sklearn.XGBRegressor",
}


@dataclass(frozen=True)
class NativeFile:
    """A file in a library's own format, which its adapter reads, and the output named as ``FILE:output``."""

    kind: str
    path: Path
    output: str | None = None


def open_model(path: Path, file_starts: Mapping[str, bytes | None], *, allow_pickle: bool) -> Any:
    """Load a file that holds Python objects. ``file_starts`` has the pattern of each library's own files."""
    file, _, part = str(path).rpartition(":")
    path, name = (Path(file), part) if not path.exists() and Path(file).suffix else (path, None)
    if path.is_dir() or (path.name == "MLmodel" and path.is_file()):
        return _open_mlflow(path if path.is_dir() else path.parent, file_starts, allow_pickle=allow_pickle)
    if not path.is_file():
        raise InputError(f"There is no model file {path}. Check --model.")
    if path.suffix == ".py":
        return _load_function(path, name or "predict")

    try:
        with path.open("rb") as opened:
            start = opened.read(2_048)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from error
    if re.match(_PICKLE, start):
        return load_pickle(path, allow_pickle=allow_pickle)
    if start.startswith(b"PK"):
        return load_skops(path, allow_pickle=allow_pickle)
    for kind, pattern in file_starts.items():
        if pattern and re.match(pattern, start, re.DOTALL):
            return NativeFile(kind, path, name)
    if start.startswith(b"version https://git-lfs"):
        raise InputError(f"{path} is a Git LFS pointer. Fetch the model with `git lfs pull`.")
    raise InputError(f"{path} is {'not a model that evenscore reads' if start else 'empty'}. {_REMEDY}")


def _load_function(path: Path, name: str) -> Any:
    try:
        defined = runpy.run_path(str(path))
    except Exception as error:  # The file is the user's own program, which may raise anything.
        raise InputError(f"Running {path} failed: {error!r}.") from error
    if name not in defined:
        raise InputError(f"{path} defines no {name!r}. Give --model as FILE.py:function.")
    return defined[name]


@dataclass(frozen=True)
class _Pyfunc:
    """An MLflow model of the user's own code, as a function of the columns in its signature.

    Stored bundles name this class in their pickles, so it keeps its name and its module.
    """

    model: Any
    feature_names_in_: list[str] | None

    def __call__(self, rows: Any) -> Any:
        return self.model.predict(rows)


def is_mlflow_folder(path: Path) -> bool:
    return (path / "MLmodel").is_file()


def _open_mlflow(folder: Path, file_starts: Mapping[str, bytes | None], *, allow_pickle: bool) -> Any:
    import yaml

    if not is_mlflow_folder(folder):
        raise InputError(
            f"{folder} is a folder without an MLmodel file, so it is no MLflow model. Give the model's file."
        )
    try:
        flavors = dict(yaml.safe_load((folder / "MLmodel").read_bytes())["flavors"])
        files = (
            flavors[name].get("data") or flavors[name]["pickled_model"]
            for name in file_starts
            if name in flavors
        )
        native = next(files, None)
        code = flavors.get("python_function", {}).get("code")
    except (yaml.YAMLError, AttributeError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{folder / 'MLmodel'} does not describe an MLflow model. Save it again.") from error
    if native and (folder / str(native)).is_file():
        if code and allow_pickle:  # The modules that were saved with the model.
            sys.path.append(str(folder / str(code)))
        return open_model(folder / str(native), file_starts, allow_pickle=allow_pickle)
    if native:
        raise InputError(f"The MLflow model {folder} lacks its file {native}. Download the whole folder.")
    if not allow_pickle:
        raise InputError(
            f"The MLflow model {folder} runs code as it loads. If you trust it, give --allow-pickle."
        )
    pyfunc = import_extra("mlflow.pyfunc", extra="mlflow")
    try:
        model = pyfunc.load_model(str(folder))
    except Exception as error:  # Loading runs the model's own code, which may raise anything.
        raise InputError(f"MLflow cannot load {folder}: {error}") from error
    schema = model.metadata.get_input_schema()
    has_columns = schema and schema.has_input_names() and not schema.is_tensor_spec()
    return _Pyfunc(model, schema.input_names() if has_columns else None)


def serialize(model: object, *, skops_first: bool) -> tuple[str, bytes]:
    """Return the name and the contents of the file that a bundle keeps the object in."""
    import cloudpickle

    if skops_first:
        with suppress(Exception):  # skops asks objects for their state, which may raise anything.
            if not foreign_code(content := to_skops(model)):
                return SKOPS_FILE, content
    try:
        content = cloudpickle.dumps(model)
    except Exception as error:  # Pickling runs the object's own code, which may raise anything.
        raise InputError(f"The model cannot be stored: {error}. Serve it, and give --upstream.") from error
    warn(
        "The model holds code of its own, so it is stored as a pickle. "
        "Its bundle loads only with --allow-pickle."
    )
    return PICKLE_FILE, content


def load_skops(path: Path, *, allow_pickle: bool) -> Any:
    content = path.read_bytes()
    try:
        code = foreign_code(content)
    except (BadZipFile, KeyError, ValueError) as error:
        raise InputError(f"{path} is an archive, and not a skops file. {_REMEDY}") from error
    if code and not allow_pickle:
        raise InputError(
            f"Loading {path} would run code: {listing(code)}. If you trust it, give --allow-pickle."
        )
    try:
        return from_skops(content)
    except (ImportError, AttributeError) as error:
        raise _unloadable(path, error) from error


def load_pickle(path: Path, *, allow_pickle: bool) -> Any:
    if not allow_pickle:
        raise InputError(
            f"{path} seems to be a pickle, which runs code as it loads. If you trust it, give "
            "--allow-pickle. Or give the model uncompressed, in its library's own format or with skops."
        )
    import joblib

    try:
        return joblib.load(path)
    except Exception as error:  # Unpickling runs the file's own code, which may raise anything.
        raise _unloadable(path, error) from error


def load_stored(folder: Path, *, allow_pickle: bool) -> tuple[Any, tuple[str, bytes]]:
    """Load the object that a bundle keeps, and return it with its file as ``serialize`` gave it."""
    name, load = (SKOPS_FILE, load_skops) if (folder / SKOPS_FILE).exists() else (PICKLE_FILE, load_pickle)
    return load(folder / name, allow_pickle=allow_pickle), (name, (folder / name).read_bytes())


def _unloadable(path: Path, error: Exception) -> InputError:
    return InputError(
        f"{path} cannot be loaded: {error!r}. Install the packages, in the versions, that it was saved with."
    )


def foreign_code(content: bytes) -> list[str]:
    """Name the classes and functions in a file that are not known to be parts of a model."""
    import skops.io

    return sorted(set(skops.io.get_untrusted_types(data=content)) - _TRUSTED)


def from_skops(content: bytes) -> Any:
    """Build whatever a file names. Ask ``foreign_code`` first."""
    import skops.io

    return skops.io.loads(content, trusted=skops.io.get_untrusted_types(data=content))


def to_skops(estimator: object) -> bytes:
    """Write the same bytes for the same object: skops' addresses become counts, and its dates go."""
    import skops.io

    ids: dict[int, int] = {}
    files: dict[str, str] = {}

    def renumber(node: dict[str, Any]) -> dict[str, Any]:
        if isinstance(node.get("__id__"), int):
            node["__id__"] = ids.setdefault(node["__id__"], len(ids) + 1)
            if name := node.get("file"):
                node["file"] = files.setdefault(name, f"{len(files)}.{name.rpartition('.')[2]}")
        return node

    content = io.BytesIO()
    with ZipFile(io.BytesIO(skops.io.dumps(estimator))) as given, ZipFile(content, "w") as stable:
        schema = json.loads(given.read("schema.json"), object_hook=renumber)
        stable.writestr(ZipInfo("schema.json"), json.dumps(schema))
        for name, new_name in files.items():
            stable.writestr(ZipInfo(new_name), _without_padding(given.read(name)))
    return content.getvalue()


def _without_padding(file: bytes) -> bytes:
    """Zero the bytes between the fields of an array of tree nodes, which hold whatever was in memory."""
    if not file.startswith(np.lib.format.MAGIC_PREFIX):
        return file
    array = np.load(io.BytesIO(file))
    if array.dtype.names is None:
        return file
    clean = np.zeros(array.shape, array.dtype)
    for field in array.dtype.names:
        clean[field] = array[field]
    return file[: len(file) - array.nbytes] + clean.tobytes()
