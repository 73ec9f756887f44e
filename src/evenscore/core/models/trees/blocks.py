"""Working through rows in blocks that suit the processor's cache, on several cores when that pays."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache

_WORK_PER_THREAD = 1_000_000  # In rows × trees. Less is done sooner than a thread starts and ends.
_sharing = threading.local()  # A thread that shares out work already starts no more.


def blocks(rows: int, size: int) -> list[slice]:
    return [slice(first, first + size) for first in range(0, rows, size)]


def useful_threads(*, rows: int, trees: int) -> int:
    """Return as many threads as the work can occupy, within ``OMP_NUM_THREADS`` or else the cores."""
    useful = rows * trees // _WORK_PER_THREAD
    if useful < 2 or getattr(_sharing, "work", False):
        return 1
    setting = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(useful, max(int(setting), 1) if setting.isdecimal() else _cores())


def for_each_block(work: Callable[[slice], None], blocks: list[slice], *, threads: int) -> None:
    """Call ``work`` on every block. No thread outlives the call, so a fork or another caller meets none."""
    waiting, helpers = iter(blocks), min(threads, len(blocks)) - 1

    def take_blocks() -> None:
        _sharing.work = True
        try:
            for block in waiting:
                work(block)
        finally:
            _sharing.work = False

    if helpers < 1:
        for block in waiting:
            work(block)
        return
    with ThreadPoolExecutor(helpers) as pool:
        shares = [pool.submit(take_blocks) for _ in range(helpers)]
        take_blocks()
        for share in shares:
            share.result()


@cache
def _cores() -> int:
    import joblib  # It knows of a container's share of the machine.

    return int(joblib.cpu_count())
