"""Storing Python objects: with skops where that can be loaded safely, and otherwise as a pickle."""

import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

from evenscore.core.errors import EvenscoreWarning, InputError, listing
from evenscore.core.models.skops_format import foreign_code, from_skops, to_skops

SKOPS_FILE = "model.skops"
PICKLE_FILE = "model.pickle"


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
    warnings.warn(
        "The model holds code of its own, so it is stored as a pickle. "
        "Its bundle loads only with --allow-pickle.",
        EvenscoreWarning,
        stacklevel=2,
    )
    return PICKLE_FILE, content


def load_skops(path: Path, *, allow_pickle: bool) -> Any:
    content = path.read_bytes()
    try:
        code = foreign_code(content)
    except (BadZipFile, KeyError, ValueError) as error:
        raise InputError(
            f"{path} is not a skops file ({error}). Save the model with skops.io.dump."
        ) from error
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
            f"{path} is a pickle, which runs code as it loads. If you trust it, give --allow-pickle. "
            "Or save the model in its library's own format, or with skops."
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
