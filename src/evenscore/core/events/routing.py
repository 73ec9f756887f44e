"""Which partition an id belongs to: the one that Kafka's Java client picks for a message with that key."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from evenscore.core.arrays import Indices
from evenscore.core.jit import compiled

_SEED, _MIX, _WORD = 0x9747B28C, 0x5BD1E995, 0xFFFFFFFF


def partition_of(ids: Sequence[str], partitions: int) -> Indices:
    """Route ids, so that a row's score meets the group and the label that were sent with its id as key."""
    return partition_of_keys([text.encode(errors="replace") for text in ids], partitions)


def partition_of_keys(keys: Sequence[bytes], partitions: int) -> Indices:
    ends = np.cumsum([len(key) for key in keys], dtype=np.intp)
    hashes = np.empty_like(ends)
    _murmur2(np.frombuffer(b"".join(keys), dtype=np.uint8), ends, hashes)
    return (hashes & 0x7FFFFFFF) % partitions


@compiled
def _murmur2(data: NDArray[np.uint8], ends: Indices, hashes: Indices) -> None:
    """Hash keys that lie end to end. Kafka's own Python version would cost more than scoring the row."""
    start = 0
    for index, end in enumerate(ends):
        state = _SEED ^ (end - start)
        for offset in range(start, end, 4):
            word = 0
            for byte in range(min(4, end - offset)):
                word |= int(data[offset + byte]) << (8 * byte)
            if offset + 4 <= end:
                word = word * _MIX & _WORD
                state = (state * _MIX ^ (word ^ word >> 24) * _MIX) & _WORD
            else:
                state = (state ^ word) * _MIX & _WORD
        state = (state ^ state >> 13) * _MIX & _WORD
        hashes[index] = state ^ state >> 15
        start = end
