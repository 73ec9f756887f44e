import os
import subprocess
import sys

import numpy as np
import pytest

from evenscore.core.compiled import compiled

SCRIPT = """
import sys
import numpy as np
from evenscore.core.compiled import compile_on_first_use, compiled_when_worthwhile

@compiled_when_worthwhile(lambda values, factor: np.multiply(values, factor, out=values))
def scale(values: np.ndarray, factor: float) -> None:
    for row in range(len(values)):
        values[row] *= factor

if "server" in sys.argv:
    compile_on_first_use()
values = np.array([21.0])
scale(values, 2.0)
print(values[0], "numba" in sys.modules, len(scale._loaded))
"""
WITH_NUMPY, COMPILED, LOADED = "42.0 False 0", "42.0 True 1", "42.0 False 1"


@pytest.fixture
def run(tmp_path):
    (tmp_path / "scale.py").write_text(SCRIPT)
    settings = os.environ | {"XDG_CACHE_HOME": str(tmp_path / "cache"), "NUMBA_CACHE_DIR": ""}
    command = [sys.executable, tmp_path / "scale.py"]
    return lambda *words: subprocess.check_output([*command, *words], env=settings, text=True).strip()


def test_a_short_job_waits_for_no_compiler_and_kept_code_runs_without_numba(run, tmp_path):
    (tmp_path / "__pycache__").touch()  # A file in the folder's place stops even the superuser.
    assert [run(), run("server"), run()] == [WITH_NUMPY, COMPILED, LOADED]

    (kept,) = (tmp_path / "cache").rglob("*.o")
    whole = kept.read_bytes()
    kept.write_bytes(whole[:-1])
    assert run() == WITH_NUMPY
    kept.write_bytes(whole)
    (tmp_path / "scale.py").write_text(SCRIPT.replace("*= factor", "*= -factor"))
    assert run() == WITH_NUMPY


def test_code_compiles_where_no_cache_can_be_written(run, tmp_path):
    (tmp_path / "__pycache__").touch()
    (tmp_path / "cache").touch()
    assert run("server") == COMPILED


@compiled
def _row_sums(values: np.ndarray, divisor: int, sums: np.ndarray) -> None:
    scratch = np.zeros(len(values))
    for row in range(values.shape[0]):
        for column in range(values.shape[1]):
            scratch[row] += values[row, column]
        sums[row] = scratch[row] / divisor


def test_strided_arrays_are_read_rightly_and_an_error_is_raised():
    values, sums = np.arange(24.0).reshape(4, 6)[::2, ::-3], np.empty(2)
    _row_sums(values, 2, sums)
    assert sums.tolist() == (values.sum(axis=1) / 2).tolist()
    with pytest.raises(RuntimeError, match="_row_sums raised an error"):
        _row_sums(values, 0, sums)
