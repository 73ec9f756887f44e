import os
import subprocess
import sys

import pytest

import evenscore

SCRIPT = """
import numpy as np
from evenscore.core.jit import compiled

def double(values):
    for row in range(len(values)):
        values[row] *= 2

import sys
double.__module__ = "evenscore.example"
sys.modules[double.__module__] = sys.modules[__name__]
values = np.array([21.0])
compiled(double)(values)
assert values[0] == 42
"""


@pytest.fixture
def run(tmp_path):
    (tmp_path / "double.py").write_text(SCRIPT)
    settings = os.environ | {"XDG_CACHE_HOME": str(tmp_path / "cache"), "NUMBA_CACHE_DIR": ""}
    command = [sys.executable, tmp_path / "double.py"]
    return lambda: subprocess.run(command, env=settings, text=True, capture_output=True, check=True).stderr


def test_only_the_first_run_compiles_and_a_damaged_cache_stops_nothing(run, tmp_path):
    assert run().count("Compiling") == 1
    assert run() == ""

    (kept,) = tmp_path.rglob("*.nbc")
    kept.write_bytes(kept.read_bytes()[:100])
    assert "Set NUMBA_CACHE_DIR" in run()


def test_code_compiles_where_no_cache_can_be_written(run, tmp_path):
    (tmp_path / "__pycache__").touch()  # A file in the folder's place stops even the superuser.
    (tmp_path / "cache").touch()
    assert "Compiling" in run()


def test_scores_and_reasons_are_the_same_with_the_compiler_switched_off(bundle_path, tmp_path):
    evenscore.lending(30).write_csv(tmp_path / "rows.csv")
    for disabled in "01":
        command = ["score", bundle_path, "rows.csv", "--reasons", "2", "--out", f"{disabled}.csv"]
        settings = os.environ | {"NUMBA_DISABLE_JIT": disabled}
        subprocess.run([sys.executable, "-m", "evenscore", *command], cwd=tmp_path, env=settings, check=True)
    assert (tmp_path / "1.csv").read_text() == (tmp_path / "0.csv").read_text()
