import time
import uuid
from contextlib import ExitStack, closing

import pytest
from kafka import KafkaAdminClient, KafkaProducer

from evenscore.core.kafka.settings import KafkaTopic
from evenscore.monitoring.outputs.provision import provision
from evenscore.monitoring.sources.streams import follow_topics
from support.monitoring import PLAIN_FLAGS, keyed, only, plain_events, scipy_w1, watching
from support.processes import cli, eventually, free_port
from support.prometheus import prometheus


def figures(metrics):
    windowed = (sample for sample in metrics.samples if "window" in sample.labels)
    return {(sample.name, *sorted(sample.labels.items())): sample.value for sample in windowed}


def read_backlog(topics, lookback):
    messages = []
    with closing(follow_topics(topics, lookback=lookback)) as polls:
        for poll in polls:
            messages += [message for delivery in poll.deliveries for message in delivery.messages]
            if poll.progress.ready:
                return messages
    return None


def test_every_codec_is_read_and_what_was_aborted_or_is_too_old_is_not(broker):
    topic = broker.topic()
    with closing(KafkaProducer(bootstrap_servers=broker.address)) as producer:
        producer.send(topic.topic, b"old", timestamp_ms=int(1000 * (time.time() - 7200))).get(60)
    for codec in ("gzip", "snappy", "lz4", "zstd"):
        broker.send(topic, [(None, codec.encode() * 100)], compression_type=codec)
    broker.send(topic, [(b"tombstone", None)])
    with closing(KafkaProducer(bootstrap_servers=broker.address, transactional_id=topic.topic)) as producer:
        producer.init_transactions()
        producer.begin_transaction()
        producer.send(topic.topic, b"aborted").get(60)
        producer.abort_transaction()

    assert [message[:3] for message in read_backlog({"scores": topic}, 3600)] == [
        b"gzi",
        b"sna",
        b"lz4",
        b"zst",
        b"",
    ]


def test_topics_are_caught_up_with_in_step(broker, monkeypatch):
    monkeypatch.setattr("evenscore.core.kafka.reader.FETCH_BYTES", 1 << 20)
    topics, now = {"scores": broker.topic(), "groups": broker.topic()}, time.time()
    with closing(KafkaProducer(bootstrap_servers=broker.address)) as producer:
        for row in range(100):
            for stream, size in (("scores", 400_000), ("groups", 100_000)):
                value = f"{stream} {row} ".encode().ljust(size)
                producer.send(topics[stream].topic, value, timestamp_ms=int(1000 * (now - 3000 + 30 * row)))
        producer.flush()

    reached, leads = {b"scores": 0, b"groups": 0}, []
    for message in read_backlog(topics, 3600):
        stream, row = message.split()
        reached[stream] = int(row)
        leads.append(reached[b"groups"] - reached[b"scores"])

    assert len(leads) == 200
    assert max(leads) < 35  # Fetches of equal size would put the groups 75 rows ahead.


def test_replay_reads_a_topic_to_its_end(broker):
    topic = broker.topic(2)
    broker.send(topic, keyed(plain_events(600, start=1_700_002_800, seconds=7200)))
    output = cli("monitor", "--events", topic, *PLAIN_FLAGS, "--window", "1h", "--replay").stdout
    assert "2 (0 more had insufficient data)" in output


def test_after_kill_9_the_figures_are_those_of_an_uninterrupted_run(broker):
    scores, groups, labels = (broker.topic(3) for _ in range(3))
    events = [event | {"label": int(event["score"] > 0.4)} for event in plain_events(3000, seconds=900)]
    flags = scores, "--group-events", groups, "--label-events", labels, *PLAIN_FLAGS, "--window", "1h,1d"

    def joined(metrics):
        counts = [metrics.counted(stream) for stream in ("scores", "groups", "labels")]
        return metrics("monitor_ready") and counts == [3000] * 3 and metrics.rejected() == {"repeated": 500}

    with watching(*flags) as steady:
        with watching(*flags) as doomed:
            broker.send(groups, keyed(only(events[:2000], "id", "group")))
            broker.send(scores, keyed(only(events[:1500], "id", "time", "score")))
            doomed.after(1500)
            doomed.process.kill()
        broker.send(scores, keyed(only(events[1000:], "id", "time", "score")))
        with watching(*flags) as restarted:
            broker.send(labels, keyed(only(events, "id", "label")))
            broker.send(groups, keyed(only(events[2000:], "id", "group")))
            rebuilt, uninterrupted = restarted.once(joined), steady.once(joined)

    assert figures(rebuilt) == pytest.approx(figures(uninterrupted), abs=1e-6)
    assert rebuilt("bias_w1", window="1h") == pytest.approx(scipy_w1(events), abs=1e-5)


def test_replicas_settle_on_the_single_monitor_s_w1_through_rebalances(broker, tmp_path):
    scores, groups, ports = broker.topic(6), broker.topic(6), [free_port() for _ in range(3)]
    flags = scores, "--group-events", groups, *PLAIN_FLAGS, "--window", "1h"
    # With equal groups, each replica's W1 is mostly noise, and their mean is far from the fleet's W1.
    events, replicas = plain_events(3000, gap=0), []

    def send(part):
        broker.send(scores, keyed(only(part, "id", "time", "score")))
        broker.send(groups, keyed(only(part, "id", "group")))

    def start(port):
        replicas.append(stack.enter_context(watching(*flags, "--consumer-group", scores.topic, port=port)))

    def settled(count):
        scrapes = [replica.scrape() for replica in replicas]
        assert all(metrics("monitor_ready") and metrics.counted() for metrics in scrapes)
        assert sum(one.value for metrics in scrapes for one in metrics.all("group_rows")) == count
        assert sum(metrics.counted() for metrics in scrapes) == count
        return scrapes

    with ExitStack() as stack:
        targets = {"fleet": [f"http://127.0.0.1:{port}" for port in ports]}
        server = stack.enter_context(prometheus(tmp_path, targets, rules=provision(tmp_path)[0]))
        single = stack.enter_context(watching(*flags))
        start(ports[0])
        replicas[0].after(0)
        time.sleep(3)  # An idle spell, over several heartbeats.
        send(events[:10])
        eventually(lambda: settled(10))

        start(ports[1])
        eventually(lambda: settled(10))

        start(ports[2])
        for first in range(10, 3000, 500):
            send(events[first : first + 500])
        scrapes = eventually(lambda: settled(3000))
        expected = single.once(lambda metrics: metrics.counted() == metrics.counted("groups") == 3000)
        w1 = pytest.approx(expected("bias_w1"), abs=1e-4)
        assert sum(metrics("bias_w1") for metrics in scrapes) / 3 != w1
        for count in (3, 2):
            eventually(
                lambda count=count: (
                    server.value("job:evenscore_replicas:count") == count
                    and server.value("job:evenscore_bias_w1:value") == w1
                )
            )
            assert server.value("job:evenscore_bias_w1:lower") == 0
            assert expected("bias_w1_upper") < server.value("job:evenscore_bias_w1:upper") < 0.05
            replicas.pop().process.terminate()
            eventually(lambda: settled(3000))


def test_a_broker_that_stops_shows_and_is_survived(broker):
    topic, events = KafkaTopic((broker.address,), f"test-{uuid.uuid4().hex}"), plain_events(600)
    flags = topic, *PLAIN_FLAGS, "--window", "1h"
    with (
        watching(*flags) as alone,
        watching(*flags, "--consumer-group", f"{topic.topic}-1") as replica,
        watching(*flags, "--consumer-group", f"{topic.topic}-2") as leaver,
    ):
        alone.once(lambda metrics: metrics("monitor_connected") == 0)
        time.sleep(2)  # Long enough for a monitor to create the topic by asking for it, which none may.
        with closing(KafkaAdminClient(bootstrap_servers=broker.address)) as admin:
            admin.create_topics(
                {topic.topic: {"num_partitions": 2, "replication_factor": 1}}, wait_for_metadata=True
            )
        broker.send(topic, keyed(events[:300]))
        for monitor in (alone, replica, leaver):
            monitor.after(300)

        with broker.stopped():
            leaver.process.terminate()
            assert leaver.process.wait(10) == 0
            replica.once(lambda metrics: metrics("monitor_connected") == 0)
            stale = alone.once(lambda metrics: metrics("monitor_connected") == 0)
            assert stale("bias_w1") == pytest.approx(scipy_w1(events[:300]), abs=1e-5)

        broker.send(topic, keyed(events[300:]))
        for monitor in (alone, replica):
            metrics = monitor.after(600)
            assert metrics("bias_w1") == pytest.approx(scipy_w1(events), abs=1e-5)
            assert (metrics("monitor_connected"), metrics.rejected()) == (1, {})
