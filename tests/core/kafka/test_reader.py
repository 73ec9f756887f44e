import threading
from contextlib import closing

import psutil
import pytest
from kafka import KafkaProducer, TopicPartition
from kafka.errors import KafkaError

from evenscore.core.kafka.reader import TopicReader
from evenscore.core.kafka.settings import KafkaTopic
from support.broker import NotUtf8
from support.processes import eventually, free_port


def polls(topic, count):
    """Read every partition, and list what each poll gave until there are so many records."""
    found = []
    with closing(TopicReader(topic, client_id="test")) as reader:
        numbers = reader.consumer.partitions_for_topic(topic.topic)
        reader.consumer.assign([TopicPartition(topic.topic, number) for number in numbers])
        while sum(map(len, found)) < count:
            found.append([record for records in eventually(reader.poll).values() for record in records])
    return found


def send_as_one_batch(broker, topic, messages, **options):
    settings = {"linger_ms": 60_000, "batch_size": 2**23, "max_request_size": 2**24} | options
    with closing(KafkaProducer(bootstrap_servers=broker.address, **settings)) as producer:
        for value, headers in messages:
            producer.send(topic.topic, value, headers=headers, partition=0)


def test_a_poll_is_bounded_after_decompression_though_sizes_jump_within_a_batch(broker, monkeypatch):
    monkeypatch.setattr("evenscore.core.kafka.reader.POLL_BYTES", 100_000)
    topic, sizes = broker.topic(), [5] * 100 + [30_000] * 20 + [5] * 50 + [300_000] * 2 + [5]
    values = [(b"%d" % number).ljust(size) for number, size in enumerate(sizes)]
    send_as_one_batch(broker, topic, [(value, None) for value in values], compression_type="zstd")

    found = polls(topic, len(values))
    assert [record.value for records in found for record in records] == values
    assert max(sum(len(record.value) for record in records[:-1]) for records in found) < 100_000


def test_a_header_that_cannot_be_read_costs_only_the_rest_of_its_batch(broker):
    topic = broker.topic(2)
    send_as_one_batch(broker, topic, [(b"a", None), (b"b", [(NotUtf8("xx"), b"1")]), (b"c", None)])
    send_as_one_batch(broker, topic, [(b"d", None)])
    found = [(one.offset, one.value, one.is_readable) for records in polls(topic, 4) for one in records]
    assert found == [(0, b"a", True), (1, None, False), (2, None, False), (3, b"d", True)]


def test_a_topic_that_was_made_again_is_read_from_its_start(broker, caplog):
    topic, expired = broker.topic(), []
    broker.send(topic, [(None, b"first")])
    with closing(TopicReader(topic, client_id="test", on_expired=lambda *one: expired.append(one))) as reader:
        reader.consumer.assign([partition := TopicPartition(topic.topic, 0)])
        reader.consumer.seek(partition, 500)
        assert eventually(reader.poll)[partition][0].value == b"first"
    assert (expired, "shorter than it was" in caplog.text) == ([], True)


def test_failing_to_connect_says_why_and_leaks_no_thread_or_socket(monkeypatch, caplog):
    caplog.set_level("CRITICAL", "kafka")  # A captured record would keep its client alive.
    monkeypatch.setattr("evenscore.core.kafka.settings._TIMEOUT_SECONDS", 0.1)
    before, files = set(threading.enumerate()), []
    for _ in range(6):
        with pytest.raises(ConnectionError, match="Connection refused"):
            TopicReader(KafkaTopic((f"127.0.0.1:{free_port()}",), "t"), client_id="test")
        files.append(psutil.Process().num_fds())
    assert files[-1] <= files[1]
    assert set(threading.enumerate()) <= before


def test_a_join_that_ends_between_two_polls_is_finished_or_reported(broker, monkeypatch):
    topic = broker.topic()
    with closing(TopicReader(topic, client_id="test", group=topic.topic)) as reader:
        consumer = reader.consumer
        reader.subscribe([topic.topic])
        eventually(lambda: reader.poll() or consumer.assignment())
        reader.poll()
        monkeypatch.setattr("evenscore.core.kafka.reader._STALLED_JOIN_SECONDS", 0.5)
        broker.add_partitions(topic, 2)
        eventually(lambda: consumer.topics() and len(consumer.partitions_for_topic(topic.topic)) == 2)
        before = consumer.group_metadata().generation_id
        consumer.poll(0)  # Starts the join, and does not wait for it.
        eventually(lambda: consumer.group_metadata().generation_id > before)

        def outcome():
            try:
                return reader.poll() or len(consumer.assignment()) == 2
            except KafkaError as error:
                return "stalled" in str(error)

        assert eventually(outcome, 10)
