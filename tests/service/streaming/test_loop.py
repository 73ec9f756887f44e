import json
import signal
import socket
import subprocess
import threading

import polars as pl
import pytest

from evenscore.core.bundle.bundle import Bundle
from evenscore.core.errors import InputError, UpstreamError
from evenscore.core.kafka.settings import KafkaTopic
from evenscore.core.policy.policy import Policy
from evenscore.service.protocols.binding import Binder
from evenscore.service.streaming.loop import Stream
from support.broker import PASSWORD, USERNAME
from support.events import unpacked
from support.lending import handmade_bundle
from support.processes import EVENSCORE, cli, eventually, free_port, running
from support.streaming import ROWS, Probes, at_least, requests, set_kafka_variables, streaming
from support.upstreams import json_server


def test_good_messages_are_scored_and_bad_ones_set_aside(bundle_path, broker, topics, expected, monkeypatch):
    set_kafka_variables(
        monkeypatch, SECURITY_PROTOCOL="SASL_PLAINTEXT", SASL_USERNAME=USERNAME, SASL_PASSWORD=PASSWORD
    )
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
    ) as stream:
        eventually(
            lambda: broker.committed(topics["source"], f"evenscore-stream-{topics['target'].topic}") == 8
        )
        assert (stream.metric("stream_messages_total"), stream.metric("rows_scored_total")) == (8, 4)
        assert stream.metric("stream_dead_letters_total", reason="invalid") == 3
        assert stream.metric("stream_dead_letters_total", reason="unreadable") == 2
        assert [stream.get(path).status for path in ("/livez", "/readyz", "/other")] == [200, 200, 404]

    results = broker.read(topics["target"])
    assert [(record.key, list(record.headers)) for record in results] == [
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
    with streaming(bundle, source=source, target=target) as stream:
        at_least(1, broker, target)
        bundle.model.margins = changed
        eventually(lambda: stream.get("/readyz").status == 503)
        broker.send(source, [message])
        stream.reaches(1, "stream_waiting", on="upstream")
        assert "waiting for its model. The upstream model has changed" in caplog.text
        assert len(broker.read(target)) == 1
        bundle.model.margins = working
        assert [json.loads(one.value)["score"] for one in at_least(2, broker, target)] == [expected[0]] * 2


@pytest.mark.timeout(900)  # It starts two processes and a broker, which on a busy machine takes minutes.
def test_no_request_is_lost_to_a_kill_a_rebalance_or_a_broker_restart(bundle_path, broker, expected):
    source, target, count = broker.topic(4), broker.topic(), 4000
    messages = [(b"%d" % key, json.dumps(ROWS[key % 200]).encode()) for key in range(count)]
    command = [*EVENSCORE, "stream", bundle_path, "--from", source, "--to", target, "--batch-size", 20]
    group = f"evenscore-stream-{target.topic}"

    with running(command) as first, running(command) as second:
        eventually(lambda: broker.members(group) == 2, 180)
        broker.send(source, messages[:2000])
        at_least(1, broker, target)
        first.kill()
        broker.send(source, messages[2000:3000])
        with broker.stopped():
            assert second.poll() is None
        broker.send(source, messages[3000:])
        eventually(lambda: broker.committed(source, group) == count, 180)
        second.terminate()
        assert second.wait(30) == 0

    answers = {(int(record.key), record.value) for record in broker.read(target)}
    assert sorted(key for key, _ in answers) == list(range(count)), "each key has one answer, repeats and all"
    assert all(json.loads(value)["score"] == expected[key % 200] for key, value in answers)


def test_a_topic_cannot_feed_itself(bundle_path):
    url = "kafka://127.0.0.1:1/requests"
    assert "different topics" in cli("stream", bundle_path, "--from", url, "--to", url, status=2).output


def test_new_partitions_are_read_and_written_within_30_seconds(bundle, broker, topics):
    with streaming(bundle, **topics):
        broker.send(topics["source"], requests(ROWS[0]))
        at_least(1, broker, topics["target"])
        for name in ("source", "target"):
            broker.add_partitions(topics[name], 2)

        def both_partitions_have_results():
            broker.send(topics["source"], requests(*ROWS[:8]))
            asked, results = broker.read(topics["source"]), broker.read(topics["target"])
            keys = {record.key for record in asked if record.partition == 1}
            return any(b"-1-" in one.value and one.partition == 1 and one.key in keys for one in results)

        eventually(both_partitions_have_results, 30)


def test_sighup_switches_bundles_and_a_challenger_scores_the_same_rows(bundle, broker, topics, tmp_path):
    plain, link = handmade_bundle(policy=Policy()), tmp_path / "current"
    bundle.save(tmp_path / "first")
    plain.save(tmp_path / "second")
    link.symlink_to(tmp_path / "first")
    probes = Probes(free_port())
    command = [
        *EVENSCORE,
        "stream",
        link,
        "--from",
        topics["source"],
        "--to",
        topics["target"],
        "--json-logs",
    ]
    command += ["--events", topics["events"], "--challenger", tmp_path / "second", "--port", probes.port]

    with running(command, stderr=subprocess.PIPE) as process:
        broker.send(topics["source"], requests(ROWS[0] | {"id": "before"}))
        events = [json.loads(record.value) for record in at_least(2, broker, topics["events"])]
        link.unlink()
        link.symlink_to(tmp_path / "second")
        process.send_signal(signal.SIGHUP)
        probes.reaches(1, "service_info", bundle=plain.manifest.id, mode="live")
        broker.send(topics["source"], requests(ROWS[0] | {"id": "after"}))
        before, after = (json.loads(record.value) for record in at_least(2, broker, topics["target"]))
        process.terminate()
        log = [json.loads(line) for line in process.communicate()[1].splitlines()]

    assert (before["bundle"], after["bundle"]) == (bundle.manifest.id, plain.manifest.id)
    assert after["score"] == after["original_score"] == before["original_score"] != before["score"]
    [challenged] = [unpacked(json.dumps(event["challenger"])) for event in events if "challenger" in event]
    assert (challenged["ids"], challenged["scores"]) == (["before"], [after["score"]])
    assert any(f"is now bundle {plain.manifest.id}" in entry["message"] for entry in log)
    assert process.returncode == 0


def test_a_watched_path_is_followed(bundle, broker, topics, tmp_path):
    plain = handmade_bundle(policy=Policy())
    bundle.save(tmp_path / "bundle")
    with streaming(tmp_path / "bundle", watch=True, **topics) as stream:
        plain.save(tmp_path / "bundle")
        stream.reaches(1, "service_info", bundle=plain.manifest.id)
        broker.send(topics["source"], requests(ROWS[0]))
        assert json.loads(at_least(1, broker, topics["target"])[0].value)["bundle"] == plain.manifest.id


def test_a_loop_that_hangs_fails_liveness(bundle, topics, monkeypatch):
    with streaming(bundle, **topics) as stream:
        monkeypatch.setattr("evenscore.service.streaming.progress.STUCK_SECONDS", -1)
        assert stream.get("/livez").status == 503


def test_a_port_in_use_is_refused(bundle, topics):
    urls = {name: str(topic) for name, topic in topics.items()}
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(InputError, match="Cannot listen"):
        Stream(bundle, port=taken.getsockname()[1], **urls).run()


def test_one_row_that_a_model_server_refuses_is_set_aside_and_the_rest_are_logged(
    bundle, bundle_path, broker, topics, expected, tmp_path
):
    parent, calls, is_down = f"00-{'1' * 32}-{'2' * 16}-01", [], threading.Event()

    def model_server(body, headers):
        calls.append(headers["traceparent"])
        if is_down.is_set() or any(row["income"] == 0.125 for row in body["rows"]):
            return 400, {"error": "No"}
        return 200, bundle.scorer.score(
            Binder(bundle.manifest.schema.features).records(body["rows"])
        ).original_score.tolist()

    rows = [row | {"id": str(number)} for number, row in enumerate(ROWS[:8])]
    rows[5]["income"] = 0.125
    with (
        json_server(model_server) as url,
        streaming(bundle_path, upstream=url, log=tmp_path, **topics) as stream,
    ):
        is_down.set()
        broker.send(topics["source"], [(*one, [("traceparent", parent.encode())]) for one in requests(*rows)])
        stream.reaches(1, "stream_waiting", on="upstream")
        assert broker.read(topics["dead_letter"]) == [], "it refuses the canary rows too"
        is_down.clear()
        stream.reaches(8, "stream_messages_total")

    logged = pl.read_parquet(tmp_path / "**" / "*.parquet")
    [letter] = broker.read(topics["dead_letter"])
    assert (letter.key, dict(letter.headers)["evenscore-reason"]) == (b"5", b"upstream")
    results = [json.loads(record.value) for record in broker.read(topics["target"])]
    assert [one["score"] for one in results] == pytest.approx(expected[:5] + expected[6:8])
    assert sorted(logged.select("id", "score").rows()) == [(one["id"], one["score"]) for one in results]
    assert parent in calls


def test_a_spool_without_room_is_refused(bundle):
    with pytest.raises(InputError, match="`spool_mb` is 0"):
        Stream(bundle, source="kafka://127.0.0.1:1/in", target="kafka://127.0.0.1:1/out", spool_mb=0)
