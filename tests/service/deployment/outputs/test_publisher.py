import threading
from collections import Counter

import pytest

from evenscore.core.bundle.bundle import Bundle
from evenscore.core.data.tables import as_table
from evenscore.core.errors import InputError
from evenscore.offline.inputs.synthetic import lending
from evenscore.service.deployment.outputs.publisher import Publisher, open_publisher
from support.broker import PASSWORD, USERNAME
from support.events import unpacked
from support.processes import eventually, free_port


@pytest.fixture(scope="module")
def scored(bundle_path):
    bundle = Bundle.load(bundle_path)
    rows = as_table(lending(100)).encode(bundle.manifest.schema.features)
    return bundle.manifest, rows, bundle.scorer.score(rows)


def counting(counts):
    return {
        "on_sent": lambda rows: counts.update(sent=rows),
        "on_dropped": lambda reason, rows: counts.update({reason: rows}),
    }


def test_closing_writes_what_is_waiting_to_a_file(scored, tmp_path):
    manifest, rows, scores = scored
    counts = Counter()
    publisher = open_publisher(f"file:{tmp_path}/events.jsonl", manifest, **counting(counts))
    for _ in range(30):
        publisher.publish(rows, scores)
    publisher.close(60)
    batches = map(unpacked, (tmp_path / "events.jsonl").read_bytes().splitlines())
    assert [score for batch in batches for score in batch["scores"]] == scores.score.tolist() * 30
    assert counts == {"sent": 3000}


def test_with_no_broker_the_queue_is_bounded_and_every_row_is_counted(scored):
    manifest, rows, scores = scored
    counts = Counter()
    publisher = open_publisher(f"kafka://127.0.0.1:{free_port()}/scores", manifest, **counting(counts))
    for _ in range(20_000):
        publisher.publish(rows, scores)
    publisher.close(0.1)
    assert set(counts) == {"overflow", "shutdown"}
    assert counts.total() == 2_000_000
    assert counts["shutdown"] * rows.values[0].nbytes < 64 * 2**20


def test_rows_that_were_never_acknowledged_are_counted_once(scored):
    class StuckSink:
        release = threading.Event()

        def write(self, requests):
            self.release.wait()
            return 40

        def close(self):
            pass

    _, rows, scores = scored
    counts = Counter()
    publisher = Publisher(StuckSink(), **counting(counts))
    publisher.publish(rows, scores)
    StuckSink.release.set()
    assert eventually(lambda: counts.total() == 100)
    publisher.close(60)
    assert counts == {"sent": 60, "broker": 40}


@pytest.mark.parametrize("protocol", ["SASL_PLAINTEXT", "SASL_SSL"])
def test_events_reach_a_broker_that_asks_for_sasl(protocol, scored, broker, monkeypatch):
    settings = {"SECURITY_PROTOCOL": protocol, "SASL_USERNAME": USERNAME, "SASL_PASSWORD": PASSWORD}
    for name, value in (settings | {"SSL_CAFILE": broker.certificate}).items():
        monkeypatch.setenv(f"EVENSCORE_KAFKA_{name}", str(value))
    manifest, rows, scores = scored
    topic, counts = broker.topic(3), Counter()
    address = broker.tls_address if protocol == "SASL_SSL" else broker.sasl_address
    publisher = open_publisher(f"kafka://{address}/{topic.topic}", manifest, **counting(counts))
    publisher.publish(rows, scores, [str(row) for row in range(100)])
    publisher.close(60)

    assert counts == {"sent": 100}
    batches = [unpacked(record.value) for record in broker.read(topic)]
    published = {
        int(row): score for batch in batches for row, score in zip(batch["ids"], batch["scores"], strict=True)
    }
    assert published == dict(enumerate(scores.score))


@pytest.mark.parametrize(
    ("url", "environment", "message"),
    [
        ("scores.jsonl", {}, "file:PATH"),
        ("kafka://127.0.0.1/scores", {}, "host:port/topic"),
        ("kafka://me:secret@127.0.0.1:1/scores", {}, "cannot hold credentials"),
        ("kafka://127.0.0.1:1/scores", {"SECURITY_PROTOCOL": "TLS"}, "SASL_SSL"),
        ("kafka://127.0.0.1:1/scores", {"SECURITY_PROTOCOL": "sasl_plaintext"}, "SASL_USERNAME"),
        ("kafka://127.0.0.1:1/scores", {"SASL_USERNAME": "me"}, "SECURITY_PROTOCOL"),
        ("kafka://127.0.0.1:1/scores", {"SECURITY_PROTOCOL": "SSL", "SSL_CAFILE": "nowhere.pem"}, "PEM"),
    ],
)
def test_wrong_settings_are_refused_at_once(url, environment, message, scored, monkeypatch):
    for name, value in environment.items():
        monkeypatch.setenv(f"EVENSCORE_KAFKA_{name}", value)
    with pytest.raises(InputError, match=message) as refusal:
        open_publisher(url, scored[0], **counting(Counter()))
    assert "secret" not in str(refusal.value)
