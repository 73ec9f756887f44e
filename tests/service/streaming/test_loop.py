import json
import threading
from contextlib import closing, contextmanager

import pytest
from kafka import KafkaAdminClient, KafkaConsumer, TopicPartition

from evenscore.core.bundle.bundle import Bundle
from evenscore.core.data.tables import as_table
from evenscore.core.errors import UpstreamError
from evenscore.core.kafka.settings import KafkaTopic
from evenscore.offline.inputs.synthetic import lending
from evenscore.service.streaming.loop import Stream
from support.broker import PASSWORD, USERNAME
from support.events import unpacked
from support.lending import applications
from support.processes import EVENSCORE, cli, eventually, running

ROWS = applications(200)


@pytest.fixture(scope="module")
def expected(bundle_path):
    bundle = Bundle.load(bundle_path)
    return bundle.scorer.score(
        as_table(lending(200, 1)).encode(bundle.manifest.schema.features)
    ).score.tolist()


@contextmanager
def streaming(bundle, **options):
    stream = Stream(bundle, canary_seconds=0.1, **{name: str(value) for name, value in options.items()})
    thread = threading.Thread(target=stream.run, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stream.stop()
        thread.join(60)


def at_least(count, broker, topic):
    return eventually(lambda: len(records := broker.read(topic)) >= count and records)


def committed(broker, topic, group, partitions=1):
    with closing(KafkaConsumer(bootstrap_servers=broker.address, group_id=group)) as consumer:
        return sum(
            consumer.committed(TopicPartition(topic.topic, number)) or 0 for number in range(partitions)
        )


def members(broker, group):
    with closing(KafkaAdminClient(bootstrap_servers=broker.address)) as admin:
        return len(admin.describe_groups([group])[group]["members"])


def test_good_messages_are_scored_and_bad_ones_set_aside(bundle_path, broker, expected, monkeypatch):
    for name, value in [
        ("SECURITY_PROTOCOL", "SASL_PLAINTEXT"),
        ("SASL_USERNAME", USERNAME),
        ("SASL_PASSWORD", PASSWORD),
    ]:
        monkeypatch.setenv(f"EVENSCORE_KAFKA_{name}", value)
    topics = {name: broker.topic() for name in ("source", "target", "dead_letter", "events")}
    values = [
        ROWS[0] | {"id": "first", "sex": "female"},
        {"rows": ROWS[1:3], "ids": ["b", "c"], "groups": ["male", None]},
        ROWS[3] | {"income": "plenty"},
        [1, 2],
        {"rows": ROWS[:2], "ids": ["only one"]},
        ROWS[4],
    ]
    messages = [
        (b"%d" % key, json.dumps(value).encode(), [("trace", b"t")]) for key, value in enumerate(values)
    ]
    broker.send(topics["source"], [*messages, (b"6", b"\xff{"), (b"7", None)])

    with streaming(
        bundle_path,
        **{name: KafkaTopic((broker.sasl_address,), topic.topic) for name, topic in topics.items()},
    ):
        assert eventually(
            lambda: committed(broker, topics["source"], f"evenscore-stream-{topics['target'].topic}") == 8
        )

    results = broker.read(topics["target"])
    assert [(record.key, record.headers) for record in results] == [
        (key, [("trace", b"t")]) for key in (b"0", b"1", b"5")
    ]
    first, pair, unnamed = (json.loads(record.value) for record in results)
    assert (first["id"], first["score"]) == ("first", expected[0])
    assert (pair["ids"], pair["scores"]) == (["b", "c"], expected[1:3])
    assert (unnamed["id"], unnamed["score"]) == (f"{topics['source'].topic}-0-5", expected[4])

    refused = {
        record.key: (record.value, dict(record.headers)) for record in broker.read(topics["dead_letter"])
    }
    assert list(refused) == [b"2", b"3", b"4", b"6", b"7"]
    assert refused[b"2"][0] == messages[2][1]
    assert b"'income' must be a number" in refused[b"2"][1]["evenscore-error"]

    events = [unpacked(record.value) for record in broker.read(topics["events"])]
    assert [group for event in events for group in event["groups"]["sex"]][:3] == ["female", "male", None]
    assert [score for event in events for score in event["scores"]] == [*expected[:3], expected[4]]


def test_a_result_goes_to_the_partition_that_kafka_picks_for_its_key(bundle_path, broker):
    source, target = broker.topic(5), broker.topic(5)
    keys = [b"", b"\xff\x00", "Zoë".encode(), *(b"applicant-%d" % number for number in range(40))]
    broker.send(source, [(key, json.dumps(ROWS[0]).encode()) for key in [*keys, None]])
    with streaming(bundle_path, source=source, target=target):
        results = at_least(len(keys) + 1, broker, target)

    def partitions(records):
        return {record.key: record.partition for record in records if record.key is not None}

    assert partitions(results) == partitions(broker.read(source))
    assert set(partitions(results).values()) == set(range(5))


def test_nothing_is_committed_while_the_upstream_is_down(bundle_path, broker, expected):
    bundle, source, target = Bundle.load(bundle_path), broker.topic(), broker.topic()
    working, attempts = bundle.model.margins, []

    def failing(values, unseen=()):
        if len(values) == len(bundle.manifest.canaries):
            return working(values, unseen)
        attempts.append(len(values))
        raise UpstreamError("down")

    bundle.model.margins = failing
    broker.send(source, [(None, json.dumps(ROWS[0]).encode())])
    with streaming(bundle, source=source, target=target, consumer_group=source.topic):
        eventually(lambda: len(attempts) > 1)
        assert (committed(broker, source, source.topic), broker.read(target)) == (0, [])
        bundle.model.margins = working
        assert json.loads(at_least(1, broker, target)[0].value)["score"] == expected[0]


def test_nothing_is_scored_while_the_upstream_has_changed(bundle_path, broker, expected, caplog):
    bundle, source, target = Bundle.load(bundle_path), broker.topic(), broker.topic()
    working, message = bundle.model.margins, (None, json.dumps(ROWS[0]).encode())
    bundle.model.remote = True

    def changed(*arguments):
        return working(*arguments) + 1

    bundle.model.margins = changed
    with pytest.raises(UpstreamError, match="has changed"):
        Stream(bundle, source=str(source), target=str(target)).run()

    bundle.model.margins = working
    broker.send(source, [message])
    with streaming(bundle, source=source, target=target):
        at_least(1, broker, target)
        bundle.model.margins = changed
        eventually(lambda: "Nothing is scored" in caplog.text)
        broker.send(source, [message])
        eventually(lambda: "Trying again after: The upstream model has changed" in caplog.text)
        assert len(broker.read(target)) == 1
        bundle.model.margins = working
        assert [json.loads(one.value)["score"] for one in at_least(2, broker, target)] == [expected[0]] * 2


def test_no_request_is_lost_to_a_kill_a_rebalance_or_a_broker_restart(bundle_path, broker, expected):
    source, target, count = broker.topic(4), broker.topic(), 4000
    messages = [(b"%d" % key, json.dumps(ROWS[key % 200]).encode()) for key in range(count)]
    command = [*EVENSCORE, "stream", bundle_path, "--from", source, "--to", target, "--batch-size", 20]
    group = f"evenscore-stream-{target.topic}"

    with running(command) as first, running(command) as second:
        eventually(lambda: members(broker, group) == 2, 180)
        broker.send(source, messages[:2000])
        at_least(1, broker, target)
        first.kill()
        broker.send(source, messages[2000:3000])
        with broker.stopped():
            assert second.poll() is None
        broker.send(source, messages[3000:])
        eventually(lambda: committed(broker, source, group, 4) == count, 180)
        second.terminate()
        assert second.wait(30) == 0

    answers = {(int(record.key), record.value) for record in broker.read(target)}
    assert sorted(key for key, _ in answers) == list(range(count)), "each key has one answer, repeats and all"
    assert all(json.loads(value)["score"] == expected[key % 200] for key, value in answers)


def test_a_topic_cannot_feed_itself(bundle_path):
    url = "kafka://127.0.0.1:1/requests"
    assert "different topics" in cli("stream", bundle_path, "--from", url, "--to", url, status=2).output
