"""What a test needs from the machine. A lack skips the test, or fails it in CI."""

import os
import shutil
from importlib.util import find_spec
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


def lacking(reason):
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


def program(name):
    return shutil.which(name) or lacking(f"{name} is not on PATH")


def module(name):
    return find_spec(name) or lacking(f"the Python package {name} is not installed")


def data_set(name):
    found = sorted((ROOT.parent / "shared" / "data").glob(f"{name}.*"))
    return found[0] if found else lacking(f"the data set {name} is not in ../shared/data")
