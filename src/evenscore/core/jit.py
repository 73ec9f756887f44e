"""Numerical loops as machine code, compiled by numba and kept in its cache."""

import logging
import pickle
from collections.abc import Callable
from functools import cache, wraps
from typing import Any, TypeVar, cast

import numpy as np

from evenscore.core.arrays import Matrix

Loop = TypeVar("Loop", bound=Callable[..., None])

log = logging.getLogger(__name__)


def compiled(loop: Loop) -> Loop:
    """Compile a loop on first use, to run without the GIL. It checks no bounds.

    numba is slow to import, so that waits for the first use too.
    """
    machine_code = None

    @wraps(loop)
    def run(*arguments: Any) -> None:
        nonlocal machine_code
        machine_code = machine_code or _jit(loop, keep=True)
        try:
            machine_code(*arguments)
        except (OSError, EOFError, pickle.UnpicklingError) as error:  # A full disk, or a damaged file.
            log.warning("numba's cache cannot be used (%s). Set NUMBA_CACHE_DIR to an empty folder.", error)
            machine_code = _jit(loop, keep=False)
            machine_code(*arguments)

    return cast(Loop, run)


@cache
def jit_is_disabled() -> bool:
    """Say whether ``NUMBA_DISABLE_JIT`` makes the loops run as plain Python, a thousand times more slowly."""
    import numba

    return bool(vars(numba.config)["DISABLE_JIT"])


def doubles(values: Matrix) -> Matrix:
    """Give an array the one type that the loops take. numba would compile again for any other."""
    return values if values.dtype == np.float64 and values.flags.carray else values.astype(np.float64, "C")


def _jit(loop: Callable[..., None], *, keep: bool) -> Any:
    import numba

    _announce_compiling()
    try:
        return numba.njit(loop, nogil=True, cache=keep)
    except RuntimeError:  # numba found no folder that it may write to.
        return numba.njit(loop, nogil=True)


@cache
def _announce_compiling() -> None:
    from numba.core import event

    class Announcer(event.Listener):
        has_spoken = False

        def on_start(self, started: Any) -> None:
            if not self.has_spoken and started.data["dispatcher"].py_func.__module__.startswith("evenscore."):
                self.has_spoken = True
                log.warning(
                    "Compiling for this machine, which takes a few seconds. "
                    "Later runs skip this if numba's cache can be written."
                )

        def on_end(self, ended: Any) -> None:
            pass

    event.register("numba:compile", Announcer())
