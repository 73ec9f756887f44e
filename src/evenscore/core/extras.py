"""Importing the libraries that only some users need."""

from importlib import import_module
from typing import Any

from evenscore.core.errors import InputError


def import_extra(module: str, *, extra: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        raise InputError(
            f"This needs {module}, which is not installed. Run `pip install {module}`, "
            f"or, in evenscore's folder, `pip install '.[{extra}]'`."
        ) from error
