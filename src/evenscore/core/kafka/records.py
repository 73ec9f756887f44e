"""Reading and writing Kafka's record batches, a whole batch at a time.

kafka-python takes a record at a time, which costs several times as much as scoring it. The layout is
"Message Format" in Kafka's documentation: a record is its length, attributes, the time and the offset since
the batch's first, a key, a value and headers. Numbers are zigzag varints, and a length of −1 means null.
"""

import struct
from collections.abc import Iterable, Sequence
from itertools import islice, repeat
from typing import Any

import numpy as np
from crc32c import crc32c
from kafka.errors import CorruptRecordError
from msgspec import Struct
from numpy.typing import NDArray

from evenscore.core.jit import compiled
from evenscore.core.kafka.settings import Headers

_BEFORE_CHECKSUM = struct.Struct(">qiibI")
_AFTER_CHECKSUM = struct.Struct(">hiqqqhii")
_UNCOUNTED_BYTES = 12  # A batch's length leaves out its offset, and itself.
_PADDING = bytes(64)  # Zeros end any varint, so the reader need not check its place before each.
_SHORTEST_RECORD = 7
_USUAL_FIELDS = 32  # A key, a value and 15 headers. Records that average more are scanned twice.
_LONG_RECORD = 2**14  # Records this long are too few to repay loading machine code.


class Record(Struct, frozen=True, gc=False):
    """A message that was read. ``timestamp`` is in epoch milliseconds."""

    topic: str
    partition: int
    offset: int
    timestamp: int
    key: bytes | None
    value: bytes | None
    headers: Headers = ()


def read_records(topic: str, partition: int, batches: Sequence[Any]) -> list[Record]:
    """Give the records of kafka-python's ``DefaultRecordBatch`` objects.

    A header's name is read even if it is not UTF-8, since a broker stores such a record.
    """
    counts = [batch.records_count for batch in batches]
    data = b"".join([*map(_uncompressed, batches), _PADDING])
    size, total = len(data) - len(_PADDING), sum(counts)
    if min(counts, default=0) < 0 or total * _SHORTEST_RECORD > size:
        raise CorruptRecordError(f"A batch in {topic}-{partition} has a wrong count of records")
    scan = _find_fields if size >= total * _LONG_RECORD else _scan
    numbers, found = np.empty((3, total), np.int64), np.full(1, -1, np.int64)
    for room in (_USUAL_FIELDS * total, 2 * total + size):
        spans = np.empty((room, 2), np.int64)
        scan(np.frombuffer(data, np.uint8), size, numbers, spans, found)
        if found[0] <= room:
            break
    if found[0] < 0:
        raise CorruptRecordError(f"A batch in {topic}-{partition} has a malformed record")

    starts = [(batch.base_offset, *_time_rule(batch)) for batch in batches]
    first_offset, first_time, has_own_time = np.repeat(np.array(starts, np.int64).reshape(-1, 3), counts, 0).T
    offsets, times = first_offset + numbers[1], first_time + has_own_time * numbers[0]
    begins, ends = spans[: found[0]].T.tolist()
    fields = [data[begin:end] if end >= begin else None for begin, end in zip(begins, ends, strict=True)]
    headers: Iterable[Headers] = repeat(())
    if of_headers := fields[2 * total :]:
        names = [name.decode(errors="replace") if name else "" for name in of_headers[::2]]
        pairs = zip(names, of_headers[1::2], strict=True)
        headers = [tuple(islice(pairs, count)) for count in numbers[2].tolist()]
    keys, values = fields[:total], fields[total : 2 * total]
    return list(
        map(Record, repeat(topic), repeat(partition), offsets.tolist(), times.tolist(), keys, values, headers)
    )


def _uncompressed(batch: Any) -> memoryview:
    batch._maybe_uncompress()
    return memoryview(batch._buffer)[batch._pos :]


def _time_rule(batch: Any) -> tuple[int, int]:
    """Give a batch's time, and 1 if each record adds its own delay. A broker's stamp holds for them all."""
    return (batch.max_timestamp, 0) if batch.timestamp_type else (batch.first_timestamp, 1)


def _find_fields(
    data: NDArray[np.uint8],
    size: int,
    numbers: NDArray[np.int64],
    spans: NDArray[np.int64],
    found: NDArray[np.int64],
) -> None:
    """Find each record's time delta, offset delta and count of headers, and where each field lies.

    ``spans`` gets all the keys, then all the values, then each header's name and value. ``found`` gets their
    count, even if they did not all fit, unless a record is malformed.
    """

    def varint(at: int) -> tuple[int, int]:
        number, shift = 0, 0
        while data[at] > 127 and shift < 56:
            number |= (np.int64(data[at]) & 127) << shift  # type: ignore[assignment]
            at, shift = at + 1, shift + 7
        number |= np.int64(data[at]) << shift  # type: ignore[assignment]
        return (number >> 1) ^ -(number & 1), at + 1

    def field(at: int, span: int) -> int:
        length, at = varint(at)
        if span < len(spans):
            spans[span, 0], spans[span, 1] = at, at + length
        return min(at + max(length, 0), size + 1)

    total = numbers.shape[1]
    at, span = 0, 2 * total
    for record in range(total):
        length, start = varint(at)
        numbers[0, record], at = varint(start + 1)
        numbers[1, record], at = varint(at)
        count, at = varint(field(field(at, record), total + record))
        numbers[2, record] = count
        if count < 0 or count > (size - at) // 2:
            return
        for _ in range(2 * count):
            at, span = field(at, span), span + 1
        if at != start + length or at > size:
            return
    if at == size:
        found[0] = span


_scan = compiled(_find_fields)


class Message(Struct, frozen=True, gc=False):
    """A message to write. One with a key goes to that key's partition, unless ``partition`` is given.

    ``about`` is the sender's own note, for when the message comes back refused.
    """

    value: bytes | None
    key: bytes | None = None
    headers: Headers = ()
    partition: int | None = None
    about: Any = None


class _Varints(dict[int, bytes]):
    """Keeps the numbers that take two bytes or fewer, which are nearly all that are asked for."""

    def __missing__(self, number: int) -> bytes:
        rest, encoded = (number << 1) ^ (number >> 63), bytearray()
        while rest > 127:
            encoded.append(rest & 127 | 128)
            rest >>= 7
        encoded.append(rest)
        return self.setdefault(number, bytes(encoded)) if len(encoded) <= 2 else bytes(encoded)


_VARINTS = _Varints()
_NULL = _VARINTS[-1]


def encode_contents(messages: Iterable[Message]) -> list[bytes]:
    """Encode each message's key, value and headers: all of its record that no batch has a say in."""
    varint = _VARINTS
    return [
        b"".join(
            (
                _NULL if one.key is None else varint[len(one.key)],
                one.key or b"",
                _NULL if one.value is None else varint[len(one.value)],
                one.value or b"",
                _encode_headers(one.headers) if one.headers else b"\0",
            )
        )
        for one in messages
    ]


def write_batch(contents: Sequence[bytes], time_ms: int, producer: tuple[int, int], sequence: int) -> bytes:
    """Make an uncompressed batch from ``encode_contents``. ``producer`` is an id and its epoch."""
    varint, count = _VARINTS, len(contents)
    places = list(map(varint.__getitem__, range(count)))
    parts = [b"\0\0"] * (4 * count)  # No attributes, and no delay after the batch's time.
    parts[0::4] = [varint[2 + len(place) + len(rest)] for place, rest in zip(places, contents, strict=True)]
    parts[2::4], parts[3::4] = places, contents
    checked = _AFTER_CHECKSUM.pack(0, count - 1, time_ms, time_ms, *producer, sequence, count)
    checked += b"".join(parts)
    length = _BEFORE_CHECKSUM.size - _UNCOUNTED_BYTES + len(checked)
    return _BEFORE_CHECKSUM.pack(0, length, -1, 2, crc32c(checked)) + checked


def _encode_headers(headers: Headers) -> bytes:
    parts = [_VARINTS[len(headers)]]
    for name, value in headers:
        spelling = name.encode()
        parts += (
            _VARINTS[len(spelling)],
            spelling,
            _NULL if value is None else _VARINTS[len(value)],
            value or b"",
        )
    return b"".join(parts)
