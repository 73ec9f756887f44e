import json
import resource
from contextlib import contextmanager
from typing import Literal

import msgspec
import pytest

from evenscore.core.errors import InputError
from support.events import unpacked
from support.processes import eventually, free_port
from support.streaming import CountedOutputs, event_ids, scored_batch


def names(count, prefix=""):
    return [f"{prefix}{row}" for row in range(count)]


def scores_in(path):
    return [score for line in path.read_bytes().splitlines() for score in unpacked(line)["scores"]]


@contextmanager
def files_limited_to(size):
    """Have the system cut a write short and then refuse, as it does when a disk fills."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_closing_writes_what_is_waiting_to_a_file(bundle, tmp_path):
    batch = scored_batch(bundle, 100)
    with CountedOutputs(f"file:{tmp_path}/events.jsonl") as outputs:
        for _ in range(30):
            outputs.put(batch)
    assert scores_in(tmp_path / "events.jsonl") == batch.scored.scores.score.tolist() * 30
    assert outputs.counts() == {"sent": 3000}


def test_a_disk_that_fills_and_is_freed_costs_no_row_and_tears_no_line(bundle, tmp_path):
    path, batch = tmp_path / "events.jsonl", scored_batch(bundle, 4000)
    with path.open("wb") as file:  # The limit holds for every file, so it must be past pytest's own.
        file.seek((start := 2**28) - 1)
        file.write(b"\n")

    def lines():
        with path.open("rb") as file:
            file.seek(start)
            return file.read().splitlines(keepends=True)

    with CountedOutputs(f"file:{path}") as outputs:
        with files_limited_to(start + 55_000):
            outputs.put(batch)
            eventually(lambda: outputs.metric("events_failing"))
            assert 0 < len(lines()) < 4
            assert lines()[-1].endswith(b"\n")
        assert outputs.flush(60)
    assert [
        score for line in lines() for score in unpacked(line)["scores"]
    ] == batch.scored.scores.score.tolist()
    assert (outputs.counts(), outputs.metric("events_failing")) == ({"sent": 4000}, 0)


def test_a_line_that_a_killed_process_left_unfinished_spoils_no_other(bundle, tmp_path):
    (path := tmp_path / "events.jsonl").write_bytes(b'{"evenscore":1,"ba')
    with CountedOutputs(f"file:{path}") as outputs:
        outputs.put(scored_batch(bundle, 3))
    assert len(unpacked(path.read_bytes().splitlines()[1])["scores"]) == 3


def test_a_challenger_travels_in_a_batch_that_has_no_rows(bundle, tmp_path):
    with CountedOutputs(f"file:{tmp_path}/events.jsonl") as outputs:
        outputs.put(scored_batch(bundle, 1500, ids=names(1500), mode="challenger"))
    messages = list(map(json.loads, (tmp_path / "events.jsonl").read_bytes().splitlines()))
    assert [(message["scores"], message["times"]) for message in messages] == [("", [])] * 2
    assert [row for message in messages for row in message["challenger"]["ids"]] == names(1500)


def test_a_released_monitor_reads_every_batch_and_sees_no_challenger(bundle, tmp_path):
    class ReleasedBatch(msgspec.Struct, kw_only=True):
        """What the first release decodes. It ignores other keys."""

        evenscore: Literal[1]
        batch: str
        bundle: str
        times: list[tuple[float, int]]
        scores: bytes
        original_scores: bytes
        ids: list[str] | None = None
        decisions: bytes | None = None

    with CountedOutputs(f"file:{tmp_path}/events.jsonl") as outputs:
        for mode in ("live", "challenger"):
            outputs.put(scored_batch(bundle, 3, ids=names(3), mode=mode))
    read = msgspec.json.Decoder(ReleasedBatch).decode_lines((tmp_path / "events.jsonl").read_bytes())
    assert [(one.ids, len(one.scores), len(one.original_scores), len(one.times)) for one in read] == [
        (names(3), 24, 24, 1),
        (None, 0, 0, 0),
    ]


def test_with_no_broker_the_queue_is_bounded_and_every_row_is_counted(bundle):
    batch, outputs = scored_batch(bundle, 100), CountedOutputs(f"kafka://127.0.0.1:{free_port()}/scores")
    for _ in range(20_000):
        outputs.put(batch)
    outputs.close(0.1)
    counts = outputs.counts()
    assert set(counts) == {"overflow", "shutdown"}
    assert sum(counts.values()) == 2_000_000
    assert counts["shutdown"] * batch.scored.rows.values[0].nbytes < 64 * 2**20


@pytest.mark.parametrize(
    "settings",
    [
        {"max_message_bytes": 100_000},
        {"max_message_bytes": 5000},
        {"max_message_bytes": 20_000, "compression_type": "gzip"},
        {"cleanup_policy": "compact"},
        {"min_insync_replicas": 2, "segment_bytes": 2**20, "message_timestamp_type": "LogAppendTime"},
    ],
    ids=lambda settings: " ".join(f"{name}={value}" for name, value in settings.items()),
)
def test_each_row_is_published_once_whatever_the_topics_settings(settings, bundle, broker):
    topic, ids = broker.topic(2, **settings), names(10_000)
    batch = scored_batch(bundle, 10_000, ids=ids, groups={"sex": ["female", "male", None, "male"] * 2500})
    with CountedOutputs(topic) as outputs:
        outputs.put(batch)
        assert outputs.flush(60)
    events = [unpacked(record.value) for record in broker.read(topic)]
    rows = [
        row for one in events for row in zip(one["ids"], one["scores"], one["groups"]["sex"], strict=True)
    ]
    assert sorted(rows) == sorted(
        zip(ids, batch.scored.scores.score, batch.scored.groups["sex"], strict=True)
    )
    assert len({event["batch"] for event in events}) == len(events)
    assert outputs.counts() == {"sent": 10_000}


def test_a_row_too_large_for_the_topic_costs_that_row_alone(bundle, broker):
    topic, ids = broker.topic(max_message_bytes=1100), [*names(5), "\N{BANK}" * 256]
    with CountedOutputs(topic) as outputs:
        outputs.put(scored_batch(bundle, 6, ids=ids))
        assert outputs.flush(60)
    assert (sorted(event_ids(broker.read(topic))), outputs.counts()) == (ids[:5], {"sent": 5, "too_large": 1})


@contextmanager
def changed(broker, topic, name, bad, good):
    broker.set_topic(topic, **{name: bad})
    yield
    broker.set_topic(topic, **{name: good})


@contextmanager
def deleted(broker, topic):
    with broker.denying("kafka-cluster", "CREATE", kind="CLUSTER"), broker.denying(topic, "CREATE"):
        broker.delete_topic(topic)
        yield


REFUSALS = {
    "allow this account": lambda broker, topic: broker.denying(topic, "WRITE"),
    "TopicAuthorizationFailed": lambda broker, topic: broker.denying(topic, "ALL"),
    "max.message.bytes": lambda broker, topic: changed(broker, topic, "max_message_bytes", 100, 10**6),
    "Check that it exists": deleted,
}


@pytest.mark.parametrize("remedy", REFUSALS)
def test_a_refusal_of_the_whole_topic_is_waited_out_loudly(remedy, bundle, broker, caplog):
    topic = broker.topic(2)
    with CountedOutputs(topic) as outputs:
        outputs.put(scored_batch(bundle, 4, ids=names(4, "before-")))
        assert outputs.flush(60)
        with REFUSALS[remedy](broker, topic):
            outputs.put(scored_batch(bundle, 4, ids=names(4)))
            eventually(lambda: outputs.metric("events_failing"))
            assert remedy in caplog.text
        assert outputs.flush(60)
    kept = [] if REFUSALS[remedy] is deleted else names(4, "before-")
    assert sorted(event_ids(broker.read(topic))) == names(4) + kept
    assert (outputs.counts(), outputs.metric("events_failing")) == ({"sent": 8}, 0)


def test_a_clock_that_the_topic_refuses_is_waited_out(bundle, broker, monkeypatch, caplog):
    topic = broker.topic(message_timestamp_before_max_ms=60_000)
    with CountedOutputs(topic) as outputs:
        with monkeypatch.context() as patch:
            patch.setattr("evenscore.service.deployment.outputs.producer.time_ns", lambda: 10**18)
            outputs.put(scored_batch(bundle, 4, ids=names(4)))
            eventually(lambda: "Check this machine's clock" in caplog.text)
        assert outputs.flush(60)
    assert event_ids(broker.read(topic)) == names(4)


def test_rows_whose_acknowledgement_is_late_are_stored_once(bundle, broker, monkeypatch):
    monkeypatch.setattr("evenscore.service.deployment.outputs.producer._ANSWER_SECONDS", 1)
    with CountedOutputs(topic := broker.topic()) as outputs:
        outputs.put(scored_batch(bundle, 3, ids=names(3, "a")))
        assert outputs.flush(60)
        with broker.paused():
            outputs.put(scored_batch(bundle, 3, ids=names(3, "b")))
            eventually(lambda: outputs.metric("events_failing"))
        assert outputs.flush(60)
    assert event_ids(broker.read(topic)) == names(3, "a") + names(3, "b")


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("scores.jsonl", "file:PATH"),
        ("kafka://127.0.0.1/scores", "host:port/topic"),
        ("kafka://me:secret@127.0.0.1:1/scores", "cannot hold credentials"),
    ],
)
def test_a_wrong_address_is_refused_at_once(url, message):
    with pytest.raises(InputError, match=message) as refusal:
        CountedOutputs(url)
    assert "secret" not in str(refusal.value)
