"""A kafka-python consumer that reads whole batches at once, and that no record can stop."""

from contextlib import suppress
from typing import Any

from kafka import KafkaConsumer
from kafka.consumer.fetcher import Fetcher, IsolationLevel
from kafka.errors import CorruptRecordError
from kafka.net.transport import KafkaTCPTransport

from evenscore.core.kafka.records import Record, read_records

_BYTES_AT_ONCE = 2**20


def open_consumer(*topics: str, **settings: Any) -> KafkaConsumer:
    """Make a consumer whose ``poll`` gives ``Record`` objects. It takes no deserializers."""
    consumer = KafkaConsumer(*topics, **settings)
    consumer._fetcher.PartitionRecords = _PartitionRecords
    manager = consumer._client._manager
    build_transport = manager._build_transport

    async def build_quicker_transport(*arguments: Any, **options: Any) -> Any:
        transport = await build_transport(*arguments, **options)
        if type(transport) is KafkaTCPTransport:  # TLS gives a few kilobytes at a time in any case.
            transport.__class__ = _Transport
        return transport

    manager._build_transport = build_quicker_transport
    return consumer


class _Transport(KafkaTCPTransport):  # type: ignore[misc]
    """Receives in large pieces. kafka-python asks for 4 kB at a time, and then joins them."""

    def _sock_recv(self) -> Any:
        pieces = []
        with suppress(OSError):
            while piece := self._sock.recv(_BYTES_AT_ONCE):
                pieces.append(piece)
        # With nothing to read, the library tells a socket that is idle from one that has closed.
        return (b"".join(pieces), None) if pieces else super()._sock_recv()


class _PartitionRecords(Fetcher.PartitionRecords):  # type: ignore[misc]
    """What one fetch brought from one partition."""

    def __init__(self, offset: int, partition: Any, records: Any, **options: Any) -> None:
        super().__init__(offset, partition, records, **options)
        self._unread, self._read_up_to = records, offset
        self._ready: list[Record] = []

    def take(self, count: int) -> list[Record]:
        if not self._ready:
            try:
                self._ready = [record for record in self._read() if record.offset >= self.fetch_offset]
            except Exception:
                self.drain()  # The position stays, so the same bytes are fetched again.
                raise
        taken, self._ready = self._ready[:count], self._ready[count:]
        self.next_fetch_offset = self._ready[0].offset if self._ready else self._read_up_to
        if not self._ready and not self._unread.has_next():
            self.drain()
        return taken

    def _read(self) -> list[Record]:
        batches: list[Any] = []
        (topic, partition), size = self.topic_partition, 0
        while size < _BYTES_AT_ONCE and (batch := self._unread.next_batch()) is not None:
            if not batch.validate_crc():
                raise CorruptRecordError(f"A batch in {self.topic_partition} fails its checksum")
            if batch.magic < 2:  # Written before Kafka 0.11.
                old = [Record(topic, partition, r.offset, r.timestamp or -1, r.key, r.value) for r in batch]
                self._read_up_to = max(self._read_up_to, old[-1].offset + 1)
                return read_records(topic, partition, batches) + old
            self.leader_epoch = batch.leader_epoch
            self._read_up_to = max(self._read_up_to, batch.next_offset)
            if not self._is_aborted(batch) and not batch.is_control_batch:
                batches.append(batch)
                size += batch.size_in_bytes
        return read_records(topic, partition, batches)

    def _is_aborted(self, batch: Any) -> bool:
        """Follow the transactions that begin and end, and say whether this batch is in an aborted one."""
        if self.isolation_level != IsolationLevel.READ_COMMITTED or not batch.is_transactional:
            return False
        self._consume_aborted_transactions_up_to(batch.last_offset)
        if batch.is_control_batch and any(marker.abort for marker in batch):
            self.aborted_producer_ids.discard(batch.producer_id)
        return batch.producer_id in self.aborted_producer_ids
