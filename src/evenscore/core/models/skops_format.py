"""scikit-learn objects in the skops format, which names what it would load before any of it runs."""

import io
import json
from typing import Any
from zipfile import ZipFile, ZipInfo

import numpy as np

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
