"""The messages are written by Confluent's own serializer."""

from datetime import UTC, datetime

import pytest
from confluent_kafka.schema_registry import header_schema_id_serializer

import evenscore
from support.monitoring import InProcess, Watching, plain_events, scipy_w1
from support.registry import record_schema, running_registry

TIME = {"type": "long", "logicalType": "timestamp-millis"}
SCORES = record_schema("Score", id="string", time=TIME, probability="double", label=["null", "int"])
GROUPS = record_schema("Group", id="string", group={"type": "enum", "name": "Name", "symbols": ["a", "b"]})
EVENTS = plain_events(200)
W1 = pytest.approx(scipy_w1(EVENTS), abs=1e-4)


@pytest.fixture
def registry():
    with running_registry() as registry:
        yield registry


def written(registry, settings=None):
    """Give the scores' messages and the groups', each as a value and its headers."""
    write_score = registry.writer("scores", SCORES, settings)
    write_group = registry.writer("groups", GROUPS, settings)
    common = {"time": datetime.now(UTC), "label": None}
    scores = [write_score(common | {"id": one["id"], "probability": one["score"]}) for one in EVENTS]
    return scores, [write_group({"id": one["id"], "group": one["group"]}) for one in EVENTS]


def send(monitor, messages, stream="scores"):
    values, headers = zip(*messages, strict=True)
    return monitor.send(values, stream, headers=headers)


@pytest.mark.parametrize("settings", [None, {"schema.id.serializer": header_schema_id_serializer}])
def test_avro_scores_and_groups_are_joined_and_a_cut_message_costs_only_itself(registry, settings):
    scores, groups = written(registry, settings)
    monitor = InProcess(schema_registry=registry.url, field={"score": "probability"})
    cut = scores[0][0][:-4], scores[0][1]

    metrics = send(send(monitor, [cut, *scores]), groups, "groups").scrape()

    assert (metrics.counted(), metrics.rejected()) == (200, {"broken": 1})
    assert metrics("bias_w1") == W1


def test_without_a_registry_the_log_names_the_option(registry, caplog):
    assert send(InProcess(), written(registry)[0]).scrape().rejected() == {"broken": 200}
    assert "Avro, which needs --schema-registry" in caplog.text


def test_a_registry_that_is_down_is_waited_for_and_no_message_is_lost(registry, broker):
    topics = broker.topic(), broker.topic()
    for topic, messages in zip(topics, written(registry), strict=True):
        broker.send(topic, [(None, value) for value, _ in messages])
    options = {"reference": "a", "favorable": "high", "window": "1h", "field": {"score": "probability"}}
    options |= {"events": str(topics[0]), "group_events": str(topics[1]), "schema_registry": registry.url}
    registry.refusal = 503

    with evenscore.monitor(**options, port=0) as server:
        monitor = Watching(None, server.url)
        monitor.once(lambda metrics: metrics("monitor_restarts_total"))
        registry.refusal = None
        metrics = monitor.after(200)

    assert (metrics("bias_w1"), metrics.rejected()) == (W1, {})
