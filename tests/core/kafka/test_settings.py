"""Each way to log in, against the real broker."""

import json
import re
import threading
import time
from base64 import b64encode, urlsafe_b64encode
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs

import pytest
from kafka import KafkaConsumer, TopicPartition

from evenscore.core.errors import InputError
from evenscore.core.kafka.settings import KafkaTopic
from evenscore.service.deployment.outputs.producer import Message, TopicUnavailableError, TopicWriter
from support.broker import self_signed
from support.processes import eventually
from support.streaming import ROWS, at_least, requests, set_kafka_variables, streaming

SASL = {"SECURITY_PROTOCOL": "SASL_PLAINTEXT"}


def refused_until(mend, broker, address, cause="login|Authentication"):
    """Check that one writer is refused and then, with no restart, let in, and that a reader is too."""
    topic = KafkaTopic((address,), broker.topic().topic)
    with closing(TopicWriter(topic)) as writer:
        writer.queue([Message(b"kept")])

        def refusal():
            with pytest.raises(TopicUnavailableError) as raised:
                writer.flush()
            return str(raised.value)

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("evenscore.core.kafka.settings._TIMEOUT_SECONDS", 1)
            assert "wrong-secret" not in eventually(lambda: re.search(cause, refusal())).string
        mend()
        eventually(lambda: writer.flush() == [])
    with closing(KafkaConsumer(**topic.client_settings(), auto_offset_reset="earliest")) as consumer:
        consumer.assign([partition := TopicPartition(topic.topic, 0)])
        assert [record.value for record in eventually(lambda: consumer.poll(200))[partition]] == [b"kept"]


def token(seconds=600):
    """Make the unsigned token that the test broker takes."""
    parts = {"alg": "none"}, {"sub": "scorer", "iat": time.time() - 1000, "exp": time.time() + seconds}
    return "".join(f"{urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip('=')}." for part in parts)


@contextmanager
def token_endpoint(asked):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            asked.append(parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode()))
            is_known = self.headers["Authorization"] == f"Basic {b64encode(b'app:right%2B').decode()}"
            self.send_response(200 if is_known else 401)
            self.end_headers()
            answer = {"access_token": token(), "expires_in": 600} if is_known else {"error": "invalid_client"}
            self.wfile.write(json.dumps(answer).encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/token"
        server.shutdown()


@pytest.fixture
def secret(tmp_path):
    (path := tmp_path / "secret").write_text("wrong-secret\n")
    return path


def test_scram_with_a_password_in_a_file(broker, secret, monkeypatch):
    broker.set_scram_password("alice", "SCRAM_SHA_256", "right")
    set_kafka_variables(
        monkeypatch, **SASL, SASL_MECHANISM="SCRAM-SHA-256", SASL_USERNAME="alice", SASL_PASSWORD_FILE=secret
    )
    refused_until(lambda: secret.write_text("right\n"), broker, broker.sasl_address)


def test_a_client_certificate_that_is_replaced(broker, tmp_path, monkeypatch):
    certificate, key = self_signed(tmp_path, "stranger")
    files = {"SSL_CAFILE": broker.certificate, "SSL_CERTFILE": certificate, "SSL_KEYFILE": key}
    set_kafka_variables(monkeypatch, SECURITY_PROTOCOL="SSL", **files)

    def replace():
        certificate.write_bytes(broker.client_certificate.read_bytes())
        key.write_bytes(broker.client_key.read_bytes())

    refused_until(replace, broker, broker.mutual_tls_address, "Check the broker.*TLS")


def test_a_broker_that_is_not_trusted_is_named_as_the_cause(broker, monkeypatch):
    set_kafka_variables(monkeypatch, SECURITY_PROTOCOL="SSL")
    monkeypatch.setattr("evenscore.core.kafka.settings._TIMEOUT_SECONDS", 0.2)
    with pytest.raises(TopicUnavailableError, match="certificate verify failed"):
        TopicWriter(KafkaTopic((broker.tls_address,), "t")).partitions()


def test_an_oauth_token_in_a_file(broker, secret, monkeypatch):
    secret.write_text(token(-600))
    set_kafka_variables(monkeypatch, **SASL, SASL_MECHANISM="OAUTHBEARER", OAUTH_TOKEN_FILE=secret)
    refused_until(lambda: secret.write_text(token()), broker, broker.sasl_address, "Check the broker.*SASL")


def test_oauth_client_credentials(broker, secret, monkeypatch):
    with token_endpoint(asked := []) as url:
        oauth = {"OAUTH_URL": url, "OAUTH_CLIENT_ID": "app", "OAUTH_SCOPE": "kafka"}
        set_kafka_variables(
            monkeypatch, **SASL, **oauth, SASL_MECHANISM="OAUTHBEARER", OAUTH_CLIENT_SECRET_FILE=secret
        )
        refused_until(lambda: secret.write_text("right+"), broker, broker.sasl_address, "no token.*401")
    assert asked[-1] == {"grant_type": ["client_credentials"], "scope": ["kafka"]}


def test_a_running_stream_outlives_its_password(bundle_path, broker, secret, monkeypatch):
    source, target = (KafkaTopic((broker.sasl_address,), broker.topic().topic) for _ in range(2))
    set_kafka_variables(
        monkeypatch, **SASL, SASL_MECHANISM="SCRAM-SHA-512", SASL_USERNAME="bob", SASL_PASSWORD_FILE=secret
    )
    broker.set_scram_password("bob", "SCRAM_SHA_512", "first")
    secret.write_text("first")
    with streaming(bundle_path, source=source, target=target) as stream:
        broker.send(source, requests(ROWS[0]))
        at_least(1, broker, target)
        broker.set_scram_password("bob", "SCRAM_SHA_512", "second")
        stream.reaches(1, "stream_waiting", on="source")  # The broker asks this kind of login to be repeated.
        secret.write_text("second")
        broker.send(source, requests(ROWS[1]))
        at_least(2, broker, target)
        stream.reaches(0, "stream_waiting", on="source")


@pytest.mark.parametrize(
    ("variables", "fault"),
    [
        (SASL | {"SASL_USERNAME": "me"}, "needs EVENSCORE_KAFKA_SASL_PASSWORD"),
        (SASL | {"SASL_USERNAME_FILE": "absent"}, "cannot be read"),
        (SASL | {"SASL_USERNAME": "me", "SASL_USERNAME_FILE": "absent"}, "Keep one"),
        (SASL | {"SASL_MECHANISM": "OAUTHBEARER"}, "needs a token"),
        ({"OAUTH_TOKEN": "abc"}, "set EVENSCORE_KAFKA_SECURITY_PROTOCOL"),
        ({"SASL_PASSWORD": "abc"}, "PLAINTEXT sends no login"),
        ({"SECURITY_PROTOCOL": "SSL", "SASL_MECHANISM": "PLAIN"}, "SSL sends no login"),
        ({"SSL_CAFILE": "ca.pem"}, "PLAINTEXT encrypts nothing"),
        ({"SSL_CA_FILE": "misspelt.pem"}, "PLAINTEXT encrypts nothing"),
        (SASL | {"SSL_CERTFILE": "me.pem"}, "SASL_PLAINTEXT encrypts nothing"),
    ],
)
def test_settings_that_cannot_work_are_refused(variables, fault, monkeypatch):
    set_kafka_variables(monkeypatch, **variables)
    with pytest.raises(InputError, match=fault):
        KafkaTopic(("127.0.0.1:1",), "t").client_settings()
