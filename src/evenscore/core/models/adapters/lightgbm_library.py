"""LightGBM's own prediction, through its C API.

``import lightgbm`` also imports scikit-learn and pandas, which takes longer than a whole audit. The shared
library that does the work loads in milliseconds.
"""

import ctypes
import json
import re
import weakref
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from evenscore.core.arrays import Matrix

_FLOAT64, _ROW_MAJOR, _ALL_TREES, _SPLIT_COUNTS = 1, 1, (0, -1), 0


class Booster(Protocol):
    """As much of ``lightgbm.Booster`` as scoring needs."""

    def predict(self, data: Matrix, *, raw_score: bool, **options: Any) -> Any: ...
    def model_to_string(self) -> str: ...


def load_booster(text: str) -> Booster:
    """Load a model's text. If LightGBM refuses it, raise a ``ValueError`` with its reason."""
    if _library():
        return _LibraryBooster(text)
    import lightgbm

    try:
        return lightgbm.Booster(model_str=text)
    except lightgbm.basic.LightGBMError as error:
        raise ValueError(str(error)) from error


@cache
def _library() -> Any:
    """Load the library from where LightGBM's wheels put it. Other builds keep it elsewhere, and give None."""
    spec = find_spec("lightgbm")
    for path in Path(spec.origin).parent.glob("*/lib_lightgbm.*") if spec and spec.origin else ():
        if path.suffix in (".so", ".dylib", ".dll"):
            library = ctypes.CDLL(str(path))
            library.LGBM_GetLastError.restype = ctypes.c_char_p
            return library
    return None


class _LibraryBooster:
    def __init__(self, text: str) -> None:
        self._text, self._handle, self._outputs = text, ctypes.c_void_p(), ctypes.c_int()
        _call("LoadModelFromString", text.encode(), ctypes.byref(ctypes.c_int()), ctypes.byref(self._handle))
        # Not at exit, when another thread may still be predicting.
        weakref.finalize(self, _call, "Free", self._handle).atexit = False
        _call("GetNumClasses", self._handle, ctypes.byref(self._outputs))

    def __reduce__(self) -> tuple[Any, tuple[str]]:
        return load_booster, (self._text,)

    def predict(self, data: Matrix, *, raw_score: bool, **options: Any) -> Matrix:
        values = np.ascontiguousarray(data, np.float64)
        answer = np.empty((len(values), self._outputs.value))
        _call(
            "PredictForMat",
            self._handle,
            values.ctypes,
            _FLOAT64,
            *values.shape,
            _ROW_MAJOR,
            int(raw_score),
            *_ALL_TREES,
            " ".join(f"{name}={value}" for name, value in options.items() if value is not None).encode(),
            ctypes.byref(ctypes.c_int64()),
            answer.ctypes,
        )
        return answer[:, 0] if self._outputs.value == 1 else answer

    def model_to_string(self) -> str:
        """Write the model as this version of LightGBM does, with the line that its Python package adds."""
        size, buffer = ctypes.c_int64(), ctypes.create_string_buffer(0)
        for _ in ("to learn the size", "to write"):
            buffer = ctypes.create_string_buffer(size.value)
            arguments = *_ALL_TREES, _SPLIT_COUNTS, ctypes.c_int64(len(buffer)), ctypes.byref(size), buffer
            _call("SaveModelToString", self._handle, *arguments)
        stored = re.search(r"^pandas_categorical:(.*)$", self._text, re.MULTILINE)
        return f"{buffer.value.decode()}\npandas_categorical:{json.dumps(stored and json.loads(stored[1]))}\n"


def _call(name: str, *arguments: Any) -> None:
    if getattr(_library(), f"LGBM_Booster{name}")(*arguments):
        raise ValueError(_library().LGBM_GetLastError().decode())
