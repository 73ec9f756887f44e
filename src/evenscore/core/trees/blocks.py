"""Working through rows in blocks that fit the processor's cache, on several cores when that pays."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import joblib

BLOCK_ROWS = 1024
_WORK_PER_THREAD = 1_000_000  # In rows × trees. Less is done sooner than a thread starts and ends.

_cores: Callable[[], int] = cache(joblib.cpu_count)


def blocks(rows: int) -> list[slice]:
    return [slice(first, first + BLOCK_ROWS) for first in range(0, rows, BLOCK_ROWS)]


def for_each_block(work: Callable[[slice], None], *, rows: int, trees: int) -> None:
    """Call ``work`` on every block. No thread outlives the call, so a fork or another caller meets none."""
    waiting = iter(blocks(rows))

    def take_blocks() -> None:
        for block in waiting:
            work(block)

    useful = min(rows * trees // _WORK_PER_THREAD, rows // BLOCK_ROWS)
    helpers = min(useful, _thread_limit()) - 1 if useful > 1 else 0
    if not helpers:
        take_blocks()
        return
    with ThreadPoolExecutor(helpers) as pool:
        shares = [pool.submit(take_blocks) for _ in range(helpers)]
        take_blocks()
        for share in shares:
            share.result()


def _thread_limit() -> int:
    setting = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return max(int(setting), 1) if setting.isdecimal() else _cores()
