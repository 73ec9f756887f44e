import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import msgspec
import pandas as pd
import pytest
from kafka import KafkaProducer

import evenscore
from evenscore.core.data.groups import Attribute
from evenscore.core.decision_log.journal import Ledger
from evenscore.core.events import pack, route
from support.decisions import decided, fitted_bundle, moment, read_log, with_ids, write_log
from support.igd import flagging_bundle
from support.processes import eventually
from support.registry import record_schema, running_registry
from support.serving import variant

PEOPLE = with_ids(evenscore.lending(400, seed=3))


def events(rows, month=1, partitions=1, mode="live", bundle=None):
    bundle = bundle or fitted_bundle()
    scored = decided(bundle, rows, moment(month)).scored
    (whole,) = pack(bundle.manifest, [scored], mode)
    return [msgspec.json.encode(batch) for _, batch in route(whole, partitions)]


def append(path, *messages):
    with path.open("ab") as file:
        file.writelines(message + b"\n" for message in messages)
    return f"file:{path}"


def test_an_archive_gives_the_report_that_the_services_own_log_gives(tmp_path):
    bundle = fitted_bundle()
    source = append(tmp_path / "events", *events(PEOPLE), *events(PEOPLE, mode="challenger"))
    assert evenscore.archive(source, tmp_path / "archive") == 400
    assert "sex" not in pd.read_parquet(tmp_path / "archive")
    with pytest.raises(evenscore.InputError, match="no copy of that bundle"):
        evenscore.history(tmp_path / "archive")
    with pytest.raises(evenscore.InputError, match="An archive holds no features"):
        evenscore.score(bundle, tmp_path / "archive")

    evenscore.archive(source, tmp_path / "with-groups", log_groups=True)
    log = write_log(tmp_path / "log", decided(bundle, PEOPLE, moment(1)))
    expected = evenscore.history(log, groups=PEOPLE).periods
    assert expected[0].driver_drift
    assert evenscore.history(tmp_path / "with-groups", bundle=bundle).periods == expected


def test_plain_events_are_kept_and_what_is_no_event_is_counted(tmp_path):
    event = {"id": 7, "time": "2025-05-01T23:30:00-02:00", "score": 0.25, "decision": True, "group": "f"}
    good = json.dumps(event).encode()
    faulty = [b"\xff", b"{}", b'{"score": 1, "time": "soon"}', b'{"evenscore": 1}']
    with pytest.warns(evenscore.EvenscoreWarning, match="4 of the messages are not score events"):
        evenscore.archive(append(tmp_path / "events", good, *faulty, good), tmp_path, log_groups=True)
    (row,) = read_log(tmp_path).select("id", "score", "original_score", "decision", "group").rows()
    assert row == ("7", 0.25, None, 1, "f")
    assert (tmp_path / "decision_date=2025-05-02").is_dir()


def test_an_archive_of_shadow_traffic_has_the_decisions_that_callers_got(tmp_path):
    bundle = variant(fitted_bundle(), original_threshold=0.2)
    messages = events(PEOPLE, partitions=3, mode="shadow", bundle=bundle)
    evenscore.archive(append(tmp_path / "events", *messages), tmp_path)
    kept = read_log(tmp_path)
    assert kept["mode"].to_list() == ["shadow"] * 400
    assert kept["decision"].to_list() == (kept["original_score"] <= 0.2).to_list()


@pytest.mark.parametrize("log_groups", [False, True])
def test_a_protected_drivers_bins_and_igds_flags_are_kept_only_with_the_groups(log_groups, tmp_path):
    secret, other = (driver.name for driver in fitted_bundle().manifest.reference.drivers[:2])
    bundle = variant(fitted_bundle(), attributes=(Attribute(secret, ("x", "y"), "x"),))
    messages = [*events(PEOPLE, bundle=bundle), *events(PEOPLE, month=2, bundle=flagging_bundle())]
    evenscore.archive(append(tmp_path / "events", *messages), tmp_path, log_groups=log_groups)
    kept = read_log(tmp_path)
    assert f"{other}_bin" in kept
    assert (f"{secret}_bin" in kept, "sex" in kept, bool(kept["flagged"].count())) == (log_groups,) * 3


def test_a_released_services_events_are_kept_without_bins_that_may_be_protected(tmp_path):
    batch = json.loads(events(PEOPLE)[0])
    del batch["mode"]
    with pytest.warns(evenscore.EvenscoreWarning, match="400 rows come from a service older"):
        assert evenscore.archive(append(tmp_path / "events", json.dumps(batch).encode()), tmp_path) == 400
    assert not [name for name in read_log(tmp_path).columns if name.endswith("_bin")]


def test_what_is_no_event_is_set_aside_without_its_group_and_can_be_erased(tmp_path):
    faulty = [b'{"id": "ada", "score": "high", "group": "female"}', b'{"id": "bo", "group": "female", "sco']
    source, log = append(tmp_path / "events", b'{"score": 0.5}', *faulty, b"\xff"), tmp_path / "log"
    with pytest.warns(evenscore.EvenscoreWarning, match="3 of the messages .* set aside"):
        evenscore.archive(source, log)
    assert evenscore.erase(log, "bo") == 1
    (path,) = log.rglob("*.rejected.v1.jsonl")
    kept = [json.loads(line)["message"] for line in path.read_text().splitlines()]
    assert kept == ['{"id": "ada", "score": "high"}', "\udcff\n"]


@pytest.mark.parametrize(
    "message",
    [
        b'{"id": "ada", "score": "high", "sex": "female"}',
        b'{"id": "ada", "sex": "female", "sco',
        b'{"id": "ada", "specversion": "1.0", "data": "{\\"group\\": \\"female\\"}"}',
        b"ada,0.5,female",
        b"\0\x7f\0\0\1\x06ada\x0cfemale",
    ],
    ids=["unknown key", "cut short", "wrapped as text", "no JSON", "broken Avro"],
)
@pytest.mark.parametrize("log_groups", [False, True])
def test_a_message_that_is_set_aside_keeps_what_may_be_a_group_only_on_request(message, log_groups, tmp_path):
    source = append(tmp_path / "events", b'{"score": 0.5}', message)
    with pytest.warns(evenscore.EvenscoreWarning, match="1 of the messages .* set aside"):
        evenscore.archive(source, tmp_path / "log", log_groups=log_groups)
    (path,) = tmp_path.rglob("*.rejected.v1.jsonl")
    assert ("female" in path.read_text()) == log_groups
    assert "ada" in path.read_text() or not message.startswith(b"{")


@pytest.mark.parametrize("log_groups", [False, True])
def test_an_id_is_erased_from_the_headers_and_the_avro_that_were_set_aside(log_groups, broker, tmp_path):
    topic, name = broker.topic(), b"6f1c2a9e-7d41-4b0a-9c55-0e8f3d2b7a16"
    headers = [("ce_id", name), ("sex", b"female")]
    avro = b"\0\x7f\0\0\1" + bytes([2 * len(name)]) + name
    broker.send(topic, [(None, b'{"score": 0.5}'), (None, b"{}", headers), (None, avro), (None, b"{}")])
    with pytest.warns(evenscore.EvenscoreWarning, match="3 of the messages .* set aside"):
        evenscore.archive(str(topic), tmp_path, log_groups=log_groups)
    (path,) = tmp_path.rglob("*.rejected.v1.jsonl")
    assert (b"female" in path.read_bytes()) == log_groups
    assert evenscore.erase(tmp_path, name.decode()) == 1 + log_groups
    assert name not in path.read_bytes()


def test_a_stream_with_other_keys_is_refused_until_they_are_named(tmp_path):
    source = append(tmp_path / "events", b'{"probability": 0.5}')
    with pytest.raises(evenscore.InputError, match="is a score event, so none is archived"):
        evenscore.archive(source, tmp_path / "log")
    assert evenscore.archive(source, tmp_path / "log", field={"score": "probability"}) == 1


def test_a_person_is_erased_from_the_rows_that_a_running_archive_has_not_saved(tmp_path):
    source, log, stop = (
        append(tmp_path / "events", *events(PEOPLE[:300])),
        tmp_path / "log",
        threading.Event(),
    )
    with ThreadPoolExecutor() as pool:
        pool.submit(evenscore.archive, source, log, follow=True, stop=stop)
        try:
            eventually(lambda: len(read_log(log)) == 300)
            append(tmp_path / "events", *events(PEOPLE[300:]))
            eventually(lambda: list(log.glob("_archives/*/_journals/*")))
            assert evenscore.erase(log, ["a0", "a399"]) == 2
        finally:
            stop.set()
    assert read_log(log)["id"].equals(PEOPLE["id"][1:-1])


def test_avro_and_cloud_events_are_kept_and_no_message_is_passed_for_want_of_a_registry(broker, tmp_path):
    topic, envelope = broker.topic(), {"specversion": "1.0", "id": "e", "source": "/s", "type": "scored"}
    sent = 1000 * int(time.time() - 900)
    headers = [(f"ce_{name}", value.encode()) for name, value in envelope.items()]
    with running_registry() as registry, closing(topic.connect(KafkaProducer)) as producer:
        write = registry.writer(topic.topic, record_schema("Score", id="string", score="double"))
        for value, own in [
            (json.dumps(envelope | {"data": {"id": "structured", "score": 0.5}}).encode(), []),
            (b'{"id": "binary", "score": 0.5}', headers),
            (write({"id": "avro", "score": 0.5})[0], []),
        ]:
            producer.send(topic.topic, value, headers=own, timestamp_ms=sent)
        producer.flush()
        with pytest.raises(evenscore.InputError, match="Avro, which needs"):
            evenscore.archive(str(topic), tmp_path)
        assert evenscore.archive(str(topic), tmp_path, schema_registry=registry.url) == 3
        with pytest.raises(evenscore.InputError, match="nothing to compare in the 3 scores"):
            evenscore.replay(events=str(topic), reference="m", favorable="high", schema_registry=registry.url)
    kept = read_log(tmp_path)
    assert kept["id"].to_list() == ["structured", "binary", "avro"]
    assert kept["time"].dt.epoch("ms").to_list() == [sent] * 3


def test_a_faulty_field_costs_that_field_as_in_the_monitor(tmp_path):
    lines = [
        b'{"id": 1, "time": 9, "score": 0.5, "original_score": NaN}',
        b'{"id": 2, "time": 9, "score": 0.5, "decision": "maybe"}',
    ]
    with pytest.warns(evenscore.EvenscoreWarning, match="1 of the scores .* without their 'decision'"):
        evenscore.archive(append(tmp_path / "events", *lines), tmp_path)
    kept = read_log(tmp_path).select("id", "original_score", "decision")
    assert kept.rows() == [("1", None, None), ("2", None, None)]


def test_a_last_line_without_its_newline_is_archived_once_it_is_whole(tmp_path):
    line, path, added = b'{"time": 9, "score": 0.5}', tmp_path / "events", []
    for content in (line, line + b"\n" + line[:9], line + b"\n" + line):
        path.write_bytes(content)
        added.append(evenscore.archive(f"file:{path}", tmp_path / "log"))
    assert added == [1, 0, 1]


@pytest.mark.parametrize("step", ["commit", "_hand_over"])
def test_a_crash_before_or_after_the_position_is_saved_neither_loses_nor_repeats(tmp_path, monkeypatch, step):
    source, real = append(tmp_path / "events", *events(PEOPLE)), getattr(Ledger, step)

    def crash(ledger, *arguments):
        if arguments or ledger.position.journal:
            raise KeyboardInterrupt
        real(ledger)

    with monkeypatch.context() as patch:
        patch.setattr(Ledger, step, crash)
        with pytest.raises(KeyboardInterrupt):
            evenscore.archive(source, tmp_path / "log")
    assert read_log(tmp_path / "log").is_empty()
    evenscore.archive(source, tmp_path / "log")
    assert read_log(tmp_path / "log")["id"].equals(PEOPLE["id"])


def test_a_position_of_format_1_is_resumed(tmp_path):
    lines = [json.dumps({"id": number, "time": moment(1), "score": 0.5}).encode() for number in range(3)]
    folder = tmp_path / "log" / "_archives" / "609f04e5b5c38c24"
    folder.mkdir(parents=True)
    (folder / "position.v1.json").write_bytes(
        Path(__file__).parent.joinpath("fixtures", "position.v1.json").read_bytes()
    )
    assert evenscore.archive(append(tmp_path / "events", *lines, lines[0]), tmp_path / "log") == 1


def test_a_topic_is_archived_once_across_runs_and_repeated_messages(broker, tmp_path):
    topic, first, second = broker.topic(3), events(PEOPLE[:300], partitions=3), events(PEOPLE[300:], month=2)
    broker.send(topic, [(None, message) for message in (*first, first[0])])
    assert evenscore.archive(str(topic), tmp_path) == 300

    stop = threading.Event()
    with ThreadPoolExecutor() as pool:
        following = pool.submit(evenscore.archive, str(topic), tmp_path, follow=True, stop=stop)
        try:
            broker.send(topic, [(None, message) for message in (first[1], *second)])
            eventually(lambda: len(read_log(tmp_path)) == 400)
            with pytest.raises(evenscore.InputError, match="Another process is archiving"):
                evenscore.archive(str(topic), tmp_path)
        finally:
            stop.set()
    assert following.result() == 100
    assert sorted(read_log(tmp_path)["id"]) == sorted(PEOPLE["id"])
    with pytest.raises(evenscore.UpstreamError, match="There is no topic"):
        evenscore.archive(f"{topic}-misspelt", tmp_path)
