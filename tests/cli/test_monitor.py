import json
import signal
import socket
import subprocess

import pytest

from evenscore.offline.inputs.synthetic import lending
from support.monitoring import (
    PLAIN_FLAGS,
    Watching,
    batches,
    only,
    plain_events,
    scipy_w1,
    scored,
    watched_bundle,
    write_lines,
)
from support.processes import EVENSCORE, cli, free_port, running

START = 1_700_002_800


def report(*arguments):
    lines = cli("monitor", *arguments, "--replay").stdout.splitlines()
    return {line[:30].strip(): line[30:] for line in lines[1:]}


def test_replay_counts_alerts_and_names_a_limit_that_would_have_been_quiet(tmp_path):
    hours = [
        plain_events(1500, seed=hour, start=START + 3600 * hour, seconds=3600, gap=hour == 3)
        for hour in range(6)
    ]
    events = [event for hour in hours for event in hour] + plain_events(20, seed=9, start=START + 86400)
    scores = write_lines(tmp_path / "scores.jsonl", only(events[::-1], "id", "time", "score"))
    groups = write_lines(tmp_path / "groups.jsonl", only(events, "id", "group"))
    flags = "--events", scores, "--group-events", groups, *PLAIN_FLAGS, "--window", "1h"

    strict = report(*flags, "--limit", "0.001")

    assert strict["Windows measured"] == "6 (1 more had insufficient data)"
    assert (strict["W1 over the limit, 0.0010"], strict["Alerts"]) == ("6", "1")
    assert strict["First alert's window began"] == "2023-11-15 02:00:00 UTC"
    assert float(strict["Highest W1"]) == pytest.approx(scipy_w1(hours[3]), abs=1e-4)
    assert report(*flags, "--limit", strict["Lowest limit with no alert"])["Alerts"] == "0"


def test_replay_takes_its_limit_from_a_bundle(tmp_path):
    watched_bundle().save(tmp_path / "bundle")
    requests = [scored(lending(2000, seed=hour, shift=hour), at=START + 3600 * hour) for hour in range(2)]
    events = write_lines(tmp_path / "events.jsonl", batches(*requests))
    assert report(tmp_path / "bundle", "--events", events, "--window", "1h")["Alerts"] == "1"


def test_options_come_from_the_environment_and_a_config_file(tmp_path, monkeypatch):
    events = [{"p": event["score"], "who": f"group {event['group']}"} for event in plain_events(300)]
    monkeypatch.setenv("EVENSCORE_EVENTS", write_lines(tmp_path / "events.jsonl", events))
    monkeypatch.setenv("EVENSCORE_REFERENCE", "group a")
    config = tmp_path / "evenscore.toml"
    config.write_text(
        'favorable = "high"\nwindow = ["1d"]\nfield = ["score=p", "group=who"]\nscore-range = [0, 2]'
    )
    assert report("--config", config)["Windows measured"].startswith("1 ")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--favorable", "high"], "--reference"),
        (["--reference", "a"], "--favorable"),
        (["no-bundle"], "is not a bundle"),
        ([*PLAIN_FLAGS, "--window", "soon"], "--window is 'soon'"),
        ([*PLAIN_FLAGS, "--window", "0s"], "--window is '0s'"),
        ([*PLAIN_FLAGS, "--limit", "nan"], "--limit is nan"),
        ([*PLAIN_FLAGS, "--threshold", "600"], "--score-range"),
        ([*PLAIN_FLAGS, "--score-range", "850,300"], "lowest score and then"),
        ([*PLAIN_FLAGS, "--score-range", "850"], "--score-range"),
        ([*PLAIN_FLAGS, "--field", "points=p"], "--field names 'points'"),
        ([*PLAIN_FLAGS, "--field", "score"], "score=probability"),
        ([*PLAIN_FLAGS, "--events", "events.jsonl"], "file:PATH"),
        ([*PLAIN_FLAGS, "--events", "file:."], "not a regular file"),
        ([*PLAIN_FLAGS, "--consumer-group", "fleet"], "is for Kafka"),
        ([*PLAIN_FLAGS, "--group-events", "kafka://127.0.0.1:1/groups"], "must all be files"),
        ([*PLAIN_FLAGS, "--group-events", "file:events.jsonl"], "of their own"),
        ([*PLAIN_FLAGS, "--replay", "--events", "file:absent.jsonl"], "Cannot read all of 'absent.jsonl'"),
        (["--replay", "--reference", "c", "--favorable", "low"], "The groups are 'a', 'b'"),
    ],
)
def test_bad_options_are_refused_with_their_cause(tmp_path, monkeypatch, flags, message):
    monkeypatch.chdir(tmp_path)
    write_lines(tmp_path / "events.jsonl", [{"score": 0.5, "group": group} for group in "ab"])
    assert message in cli("monitor", "--events", "file:events.jsonl", *flags, status=2).stderr


@pytest.mark.parametrize("flags", [("--reference", "female"), ("--favorable", "high")])
def test_options_that_contradict_the_bundle_are_refused(bundle_path, flags):
    assert "but the bundle's is" in cli("monitor", bundle_path, "--events", "file:x", *flags, status=2).stderr


def test_a_port_that_is_taken_is_refused(tmp_path):
    with socket.create_server(("127.0.0.1", port := free_port())):
        result = cli("monitor", "--events", f"file:{tmp_path}/x", *PLAIN_FLAGS, "--port", port, status=2)
    assert f"Cannot listen on 127.0.0.1:{port}" in result.stderr


def test_json_logs_are_all_json_and_name_no_group_and_sighup_is_survived(tmp_path):
    events = [{"score": 0.5, "group": "private"}] * 100 + [{"score": 0.5, "group": ["private"]}]
    command = [
        *EVENSCORE,
        "monitor",
        "--events",
        write_lines(tmp_path / "events.jsonl", events),
        *PLAIN_FLAGS,
    ]
    port = free_port()
    with running([*command, "--json-logs", "--port", port], stderr=subprocess.PIPE, text=True) as process:
        monitor = Watching(process, f"http://127.0.0.1:{port}")
        monitor.after(101)
        process.send_signal(signal.SIGHUP)
        write_lines(tmp_path / "events.jsonl", events[:1])
        monitor.after(102)
    log = process.stderr.read()
    assert {json.loads(line)["level"] for line in log.splitlines()} == {"info", "warning"}
    assert "private" not in log
