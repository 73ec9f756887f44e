from contextlib import closing

import pytest
from kafka import KafkaProducer, TopicPartition
from kafka.errors import CorruptRecordError
from kafka.record.legacy_records import LegacyRecordBatchBuilder
from kafka.record.memory_records import MemoryRecords

from evenscore.core.kafka.consumer import _PartitionRecords, open_consumer
from evenscore.core.kafka.records import Message, encode_contents, write_batch
from support.processes import eventually


def read_all(broker, topic, start=0, **settings):
    """Read three records at a time, and check after each poll that a commit would skip nothing."""
    partition, records = TopicPartition(topic.topic, 0), []
    with closing(open_consumer(bootstrap_servers=broker.address, **settings)) as consumer:
        consumer.assign([partition])
        consumer.seek(partition, start)
        positions = []
        while consumer.position(partition) < consumer.end_offsets([partition])[partition]:
            positions.append((len(records), consumer.position(partition)))
            records += consumer.poll(200, 3).get(partition, [])
    assert all(records[count].offset >= position for count, position in positions if count < len(records))
    return records


def test_reading_may_start_and_pause_within_a_compressed_batch(broker):
    topic, values = broker.topic(message_timestamp_type="LogAppendTime"), [b"%d" % n for n in range(20)]
    broker.send(topic, [(None, value) for value in values], compression_type="zstd")
    records = read_all(broker, topic, start=4)
    assert [(record.offset, record.value) for record in records] == list(enumerate(values))[4:]


def test_aborted_transactions_are_skipped(broker):
    topic = broker.topic()
    with closing(KafkaProducer(bootstrap_servers=broker.address, transactional_id=topic.topic)) as producer:
        producer.init_transactions()
        for value in (b"kept", b"aborted", b"kept too", b"aborted"):
            producer.begin_transaction()
            for _ in range(2):
                producer.send(topic.topic, value)
            producer.flush()
            producer.abort_transaction() if value == b"aborted" else producer.commit_transaction()
    broker.send(topic, [(None, b"last")])

    def values():
        return [record.value for record in read_all(broker, topic, isolation_level="read_committed")]

    eventually(lambda: b"last" in values())
    assert values() == [b"kept"] * 2 + [b"kept too"] * 2 + [b"last"]


def test_the_format_before_kafka_0_11_is_read():
    builder = LegacyRecordBatchBuilder(1, 0, 2**20)
    for offset in range(3):
        builder.append(offset, 1000 + offset, b"key", b"%d" % offset)
    fetched = _PartitionRecords(1, TopicPartition("t", 0), MemoryRecords(bytes(builder.build())))
    records = [record for _ in range(3) for record in fetched.take(10)]
    assert [(record.timestamp, record.value) for record in records] == [(1001, b"1"), (1002, b"2")]
    assert (fetched.next_fetch_offset, bool(fetched)) == (3, False)


def test_a_batch_that_fails_its_checksum_is_not_passed_over():
    batch = write_batch(encode_contents([Message(b"value")]), 0, (-1, -1), -1).replace(b"value", b"valve")
    fetched = _PartitionRecords(0, TopicPartition("t", 0), MemoryRecords(batch))
    with pytest.raises(CorruptRecordError):
        fetched.take(10)
    assert (fetched.next_fetch_offset, bool(fetched)) == (0, False)
