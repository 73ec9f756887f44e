import signal
import time

import httpx
import pytest

import evenscore
from evenscore import Bundle
from evenscore.monitoring.outputs.status import StatusPage
from evenscore.monitoring.sources.streams import follow_files
from evenscore.offline.inputs.synthetic import lending
from support.monitoring import (
    PLAIN_FLAGS,
    InProcess,
    Watching,
    batches,
    only,
    plain_events,
    scipy_w1,
    scored,
    watched_bundle,
    watching,
    write_lines,
)
from support.streaming import CountedOutputs, scored_batch


def lines_from(polls):
    return [message for _ in range(3) for delivery in next(polls).deliveries for message in delivery.messages]


def test_a_file_is_followed_as_it_appears_grows_and_is_rotated(tmp_path):
    path = tmp_path / "events.jsonl"
    polls = follow_files({"scores": path})
    assert not next(polls).progress.connected

    with path.open("wb", buffering=0) as file:
        file.write(b'{"a":1}\n\r\n{"b"')
        assert lines_from(polls) == [b'{"a":1}']
        file.write(b":2}")
        assert lines_from(polls) == [b'{"b":2}']
        path.rename(tmp_path / "rotated")
        file.write(b'\n{"c":3}\n')
        path.write_bytes(b'{"d":4}\n{"e":5}\n')
    assert lines_from(polls) == [b'{"c":3}', b'{"d":4}', b'{"e":5}']

    path.write_bytes(b'{"f":6}\n')
    assert lines_from(polls) == [b'{"f":6}']
    polls.close()


def test_the_command_shows_a_saved_file_then_live_traffic_and_then_nothing(tmp_path):
    saved, path = plain_events(2000, start=1_700_000_000, seconds=3), tmp_path / "scores.jsonl"
    scores = write_lines(path, only(saved, "id", "time", "score"))
    groups = write_lines(tmp_path / "groups.jsonl", only(saved, "id", "group"))

    with watching(
        scores, "--group-events", groups, *PLAIN_FLAGS, "--window", "3s,1h", "--limit", "0.01"
    ) as monitor:
        assert monitor.after(2000)("bias_w1", window="3s") == pytest.approx(scipy_w1(saved), abs=1e-5)
        assert "Over the limit" in httpx.get(monitor.url).text
        assert [httpx.get(f"{monitor.url}/{route}").status_code for route in ("healthz", "other")] == [
            200,
            404,
        ]

        live = plain_events(500, seed=1, gap=2)
        write_lines(path, live)
        assert monitor.after(2500)("bias_w1", window="1h") == pytest.approx(scipy_w1(live), abs=1e-5)
        monitor.once(lambda metrics: 'window="3s"' not in metrics.text)

        monitor.process.send_signal(signal.SIGINT)
        assert monitor.process.wait(20) == 0


def test_from_python_it_runs_for_the_length_of_a_with_block(tmp_path):
    events = write_lines(tmp_path / "events.jsonl", batches(scored(lending(200))))

    with evenscore.monitor(watched_bundle(), events=events, window="1h", port=0) as server:
        assert Watching(None, server.url).after(200)("bias_w1_limit") > 0

    with pytest.raises(httpx.ConnectError):
        httpx.get(server.url)


def test_the_status_page_keeps_a_group_s_name_as_text():
    events = [event | {"group": event["group"].replace("b", "<b>x</b>")} for event in plain_events(300)]
    page = StatusPage(InProcess().send(events).monitor)
    page.sample(time.time())

    html = page.html(time.time())

    assert "&lt;b&gt;x&lt;/b&gt; against a" in html
    assert "<b>" not in html


@pytest.mark.parametrize(
    ("events", "statement"),
    [
        ([], "No window holds any rows"),
        ([{"score": 0.5}], "no group can be compared"),
        (plain_events(20), "each group needs 30 rows"),
        ([{"score": 0, "group": group} for group in "ab" * 30], "W1 is 0.000"),
    ],
)
def test_the_status_page_says_when_there_is_little_to_show(events, statement):
    assert statement in StatusPage(InProcess().send(events).monitor).html(time.time())


def test_a_bounded_file_of_events_stays_small_and_every_line_is_read(bundle_path, tmp_path):
    path, batch, lines = tmp_path / "scores.jsonl", scored_batch(Bundle.load(bundle_path), 10_000), 0
    with CountedOutputs(f"file:{path}", events_mb=1) as outputs:
        polls = follow_files({"scores": path})
        for _ in range(12):
            outputs.put(batch)
            assert outputs.flush(60)
            assert path.stat().st_size < 1.5 * 2**20
            lines += sum(len(one.messages) for _ in range(2) for one in next(polls).deliveries)
        polls.close()
    assert lines == 120
