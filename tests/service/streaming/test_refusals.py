"""What a broker's refusal costs: a message at most, or else a wait that shows."""

import json

import confluent_kafka
import pytest

from support.broker import NotUtf8
from support.processes import eventually
from support.streaming import ROWS, at_least, event_ids, requests, streaming


def keys(records):
    return [record.key for record in records]


def test_a_message_too_large_for_a_topic_costs_that_message_alone(bundle, broker, topics):
    topics |= {
        "target": broker.topic(max_message_bytes=20_000),
        "dead_letter": broker.topic(max_message_bytes=262_144),
    }
    many, huge = {"rows": ROWS * 3}, {"rows": "x" * 300_000}
    broker.send(topics["source"], requests(ROWS[0] | {"id": "a"}, many, huge, [], ROWS[1] | {"id": "b"}))
    with streaming(bundle, consumer_group=topics["source"].topic, **topics) as stream:
        eventually(lambda: broker.committed(topics["source"], topics["source"].topic) == 5)
        assert stream.metric("stream_dead_letters_total", reason="too_large") == 1
        assert stream.metric("rows_scored_total") == 2

    assert keys(broker.read(topics["target"])) == [b"0", b"4"]
    assert event_ids(broker.read(topics["events"])) == ["a", "b"], "nobody was told the others' scores"
    letters = {dict(one.headers)["evenscore-origin"][-1:]: one for one in broker.read(topics["dead_letter"])}
    assert sorted(letters) == [b"1", b"2", b"3"]
    assert (json.loads(letters[b"1"].value), letters[b"3"].value) == (many, b"[]")
    notes = dict(letters[b"2"].headers)
    assert (letters[b"2"].value, notes["evenscore-omitted"]) == (b"", b"%d" % len(json.dumps(huge)))
    assert (notes["evenscore-reason"], b"must be a list" in notes["evenscore-error"]) == (b"invalid", True)


def test_messages_without_a_key_reach_compacted_topics(bundle, broker, topics):
    topics |= {name: broker.topic(cleanup_policy="compact") for name in ("target", "dead_letter", "events")}
    row = json.dumps(ROWS[0]).encode()
    broker.send(topics["source"], [(None, row), (b"own", row), (None, row), (None, b"{")])
    with streaming(bundle, **topics) as stream:
        stream.reaches(4, "stream_messages_total")
    found = keys(broker.read(topics["target"]))
    assert (len(set(found)), found[1]) == (3, b"own")
    assert [record.value for record in broker.read(topics["dead_letter"])] == [b"{"]
    assert len(event_ids(broker.read(topics["events"]))) == 3


def test_odd_headers_and_bodies_stop_nothing(bundle, broker, topics, expected):
    row = json.dumps(ROWS[0]).encode()
    odd = [
        b"[" * 100_000,
        b"\0\0\0\0\1avro",
        b'{"rows": [{"\\ud800": 1}]}',
        row[:-1] + b', "id": 1e999}',
        None,
    ]
    producer = confluent_kafka.Producer({"bootstrap.servers": broker.address})
    producer.produce(topics["source"].topic, row, b"0", headers=[("empty", None)])
    producer.flush()
    broker.send(topics["source"], [(b"odd", value) for value in odd])
    broker.send(topics["source"], [(b"spoilt", row, [(NotUtf8("xx"), b"1")])])
    broker.send(topics["source"], [(b"last", row)])
    with streaming(bundle, **topics) as stream:
        stream.reaches(8, "stream_messages_total")
    first, *_, last = broker.read(topics["target"])
    assert first.headers == [("empty", b"")]
    assert (last.key, json.loads(last.value)["score"]) == (b"last", expected[0])
    explanations = [dict(one.headers)["evenscore-error"] for one in broker.read(topics["dead_letter"])]
    assert b"--schema-registry" in explanations[1]
    assert b"not UTF-8" in explanations[-1]


@pytest.mark.parametrize(
    ("name", "waiting"), [("target", "results"), ("dead_letter", "dead_letters"), ("events", "outputs")]
)
def test_a_topic_that_may_not_be_written_is_waited_for_loudly(name, waiting, bundle, broker, topics, caplog):
    source, messages = topics["source"], requests(ROWS[0] | {"id": "a"}, [], ROWS[1] | {"id": "b"})
    with streaming(bundle, consumer_group=source.topic, **topics) as stream:
        with broker.denying(topics[name], "WRITE"):
            broker.send(source, messages)
            stream.reaches(1, "stream_waiting", on=waiting)
            stream.reaches(3, "stream_lag_messages")
            assert stream.metric("stream_seconds_since_progress") > 0.9
            assert (broker.committed(source, source.topic), stream.get("/livez").status) == (0, 200)
            assert f"{topics[name]}: [Error 29] TopicAuthorizationFailedError" in caplog.text
        eventually(lambda: broker.committed(source, source.topic) == 3)
        assert stream.metric("stream_waiting", on=waiting) == 0
    assert (keys(broker.read(topics["target"])), keys(broker.read(topics["dead_letter"]))) == (
        [b"0", b"2"],
        [b"1"],
    )
    assert event_ids(broker.read(topics["events"])) == ["a", "b"]


def test_a_results_topic_that_takes_nothing_does_not_empty_the_requests_into_dead_letters(
    bundle, broker, topics
):
    topics["target"] = broker.topic(max_message_bytes=100)
    broker.send(topics["source"], requests(*ROWS[:3]))
    with streaming(bundle, **topics) as stream:
        stream.reaches(1, "stream_waiting", on="results")
        broker.set_topic(topics["target"], max_message_bytes=10**6)
        stream.reaches(3, "stream_messages_total")
    assert (keys(broker.read(topics["target"])), broker.read(topics["dead_letter"])) == (
        [b"0", b"1", b"2"],
        [],
    )


@pytest.mark.parametrize("kind", ["TOPIC", "GROUP"])
def test_requests_that_may_not_be_read_are_waited_for_loudly(kind, bundle, broker, topics, caplog):
    source = topics["source"]
    with streaming(bundle, consumer_group=source.topic, **topics) as stream:
        broker.send(source, requests(ROWS[0]))
        eventually(lambda: broker.committed(source, source.topic) == 1)
        with broker.denying(source.topic, "READ", kind=kind):
            stream.reaches(1, "stream_waiting", on="source")
            assert "Allow this account to read" in caplog.text
        broker.send(source, requests(ROWS[1]))
        assert len(at_least(2, broker, topics["target"])) == 2
        stream.reaches(0, "stream_waiting", on="source")


def test_with_a_spool_scoring_goes_on_while_events_are_refused(bundle, broker, topics, tmp_path):
    source = topics["source"]
    with streaming(bundle, spool=tmp_path, consumer_group=source.topic, **topics) as stream:
        with broker.denying(topics["events"], "WRITE"):
            broker.send(source, requests(ROWS[0] | {"id": "a"}))
            eventually(lambda: broker.committed(source, source.topic) == 1 and stream.metric("spool_bytes"))
        stream.reaches(1, "events_sent_total")
    assert event_ids(broker.read(topics["events"])) == ["a"]
