import json
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgspec
import pandas as pd
import pytest

import evenscore
from evenscore.core.decision_log.ledger import Ledger
from evenscore.core.events.score_events import pack, route
from support.decisions import decided, fitted_bundle, moment, read_log, with_ids, write_log
from support.processes import eventually

PEOPLE = with_ids(evenscore.lending(400, seed=3))


def events(rows, month=1, partitions=1, challenger=False):
    bundle = fitted_bundle()
    scored = decided(bundle, rows, moment(month)).scored
    (whole,) = pack(bundle.manifest, [scored], "challenger" if challenger else "live")
    return [msgspec.json.encode(batch) for _, batch in route(whole, partitions)]


def append(path, *messages):
    with path.open("ab") as file:
        file.writelines(message + b"\n" for message in messages)
    return f"file:{path}"


def test_an_archive_gives_the_report_that_the_services_own_log_gives(tmp_path):
    bundle = fitted_bundle()
    source = append(tmp_path / "events", *events(PEOPLE), *events(PEOPLE, challenger=True))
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
    (folder / "position.v1.json").write_bytes(Path(__file__).with_name("position.v1.json").read_bytes())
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
