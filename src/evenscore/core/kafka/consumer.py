"""A kafka-python consumer that no record can stop."""

from typing import Any

from kafka import KafkaConsumer
from kafka.consumer.fetcher import Fetcher
from kafka.record.default_records import DefaultRecord, DefaultRecordBatch
from kafka.record.util import decode_varint


def open_consumer(*topics: str, **settings: Any) -> KafkaConsumer:
    """Make a consumer that reads a header's name even if it is not UTF-8.

    A broker stores such a record, and kafka-python then fails at it on every poll.
    """
    consumer = KafkaConsumer(*topics, **settings)
    consumer._fetcher.PartitionRecords = _PartitionRecords
    return consumer


class _PartitionRecords(Fetcher.PartitionRecords):  # type: ignore[misc]
    def __init__(self, offset: int, partition: Any, records: Any, **options: Any) -> None:
        super().__init__(offset, partition, _Batches(records), **options)


class _Batches:
    def __init__(self, records: Any) -> None:
        self._records = records

    def next_batch(self) -> Any:
        batch = self._records.next_batch()
        if type(batch) is DefaultRecordBatch:
            batch.__class__ = _Batch
        return batch


class _Batch(DefaultRecordBatch):  # type: ignore[misc]
    __slots__ = ()

    def _read_msg(self) -> Any:
        try:
            return super()._read_msg()
        except UnicodeDecodeError:
            return self._read_leniently()

    def _read_leniently(self) -> Any:
        size, _, delay, place = (self._number() for _ in range(4))
        key, value = self._field(), self._field()
        pairs = [(self._field() or b"", self._field()) for _ in range(self._number())]
        headers = [(name.decode(errors="replace"), text) for name, text in pairs]
        time = self.max_timestamp if self.timestamp_type else self.first_timestamp + delay
        return DefaultRecord(size, self.base_offset + place, time, self.timestamp_type, key, value, headers)

    def _number(self) -> int:
        number: int
        self._pos: int
        number, self._pos = decode_varint(self._buffer, self._pos)
        return number

    def _field(self) -> bytes | None:
        if (length := self._number()) < 0:
            return None
        self._pos += length
        return bytes(self._buffer[self._pos - length : self._pos])
