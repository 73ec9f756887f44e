import json
from base64 import b64encode
from datetime import date
from decimal import Decimal

import pytest
from confluent_kafka.schema_registry import Schema, SchemaReference, header_schema_id_serializer

from evenscore.core.errors import InputError
from evenscore.core.kafka.avro import RegistryUnavailableError, SchemaRegistry, is_avro
from evenscore.core.kafka.reader import Record
from support.registry import record_schema, running_registry

PERSON = record_schema("Person", id="string", income=["null", "double"])
ONE = {"id": "a", "income": 1.5}


@pytest.fixture
def registry():
    with running_registry() as registry:
        yield registry


@pytest.mark.parametrize("settings", [None, {"schema.id.serializer": header_schema_id_serializer}])
def test_confluents_messages_are_read_with_one_request_for_the_schema(settings, registry):
    message, ours = registry.writer("t", PERSON, settings)(ONE), SchemaRegistry(registry.url)
    registry.requests.clear()
    assert (is_avro(*message), bool(message[1])) == (True, bool(settings))
    assert [ours.decode(*message, "t") for _ in range(3)] == [ONE] * 3
    (asked,) = registry.requests
    registry.read(Record("t", 0, 0, 0, None, *message))
    assert asked == registry.requests[-1], "it asks as Confluent's deserializer does"
    assert settings or asked.endswith("?subject=t-value")


def test_logical_types_come_as_json_would_give_them(registry):
    money = {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}
    schema = record_schema("Loan", amount=money, day={"type": "int", "logicalType": "date"})
    message = registry.writer("t", schema)({"amount": Decimal("1200.50"), "day": date(2025, 3, 1)})
    assert SchemaRegistry(registry.url).decode(*message) == {"amount": "1200.50", "day": "2025-03-01"}


def test_a_schema_may_refer_to_another(registry):
    registry.client().register_schema("person", Schema(json.dumps(PERSON), "AVRO"))
    outer = json.dumps(record_schema("Request", rows={"type": "array", "items": "Person"}))
    write = registry.writer("t", Schema(outer, "AVRO", [SchemaReference("Person", "person", 1)]))
    assert SchemaRegistry(registry.url).decode(*write({"rows": [ONE]})) == {"rows": [ONE]}
    registry.find(subject="person")["subject"] = "deleted"
    with pytest.raises(InputError, match="does not have"):
        SchemaRegistry(registry.url).decode(*write({"rows": [ONE]}))


@pytest.mark.parametrize(
    ("spoil", "fault"),
    [
        (lambda value: value[:-3], "does not follow"),
        (lambda value: value[:5] + b"\xfe\xff\xff\xff\xff\x7f", "does not follow"),
        (lambda value: value + b"more", "longer than"),
        (lambda value: value[:3], "does not name"),
        (lambda value: b"\0\0\0\0\x63" + value[5:], "does not have"),
        (lambda value: b"\0\0\0\0\2" + value[5:], "PROTOBUF"),
    ],
)
def test_a_bad_message_is_its_own_fault(spoil, fault, registry):
    value, _ = registry.writer("t", PERSON)(ONE)
    registry.client().register_schema("other", Schema('syntax = "proto3";', "PROTOBUF"))
    with pytest.raises(InputError, match=fault):
        SchemaRegistry(registry.url).decode(spoil(value))


def test_a_refusal_blames_no_message_and_a_rotated_password_ends_it(registry, tmp_path, monkeypatch):
    message = registry.writer("t", PERSON)(ONE)
    registry.authorization = f"Basic {b64encode(b'me:new').decode()}"
    (password := tmp_path / "password").write_text("old\n")
    monkeypatch.setenv("EVENSCORE_SCHEMA_REGISTRY_USERNAME", "me")
    monkeypatch.setenv("EVENSCORE_SCHEMA_REGISTRY_PASSWORD_FILE", str(password))
    ours = SchemaRegistry(registry.url)
    with pytest.raises(RegistryUnavailableError, match="401"):
        ours.decode(*message)
    password.write_text("new\n")
    assert ours.decode(*message) == ONE


@pytest.mark.parametrize(
    ("url", "fault"), [("registry:8081", "an address"), ("http://a:secret@b", "credentials")]
)
def test_a_wrong_address_is_refused(url, fault):
    with pytest.raises(InputError, match=fault) as refusal:
        SchemaRegistry(url)
    assert "secret" not in str(refusal.value)
