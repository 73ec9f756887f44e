import pytest
from confluent_kafka.schema_registry import header_schema_id_serializer

from evenscore.core.errors import InputError
from evenscore.service.streaming.loop import Stream
from support.registry import record_schema, running_registry
from support.streaming import ROWS, at_least, requests, streaming

ROW = record_schema("Row", **{name: ["null", "double", "string"] for name in ROWS[0]})


def test_avro_requests_get_avro_results_and_a_registry_that_is_away_is_waited_for(
    bundle, broker, topics, expected
):
    source = topics["source"]
    with running_registry() as registry, streaming(bundle, schema_registry=registry.url, **topics) as stream:
        one = registry.writer(source.topic, ROW)(ROWS[0])
        many = record_schema("Request", rows={"type": "array", "items": ROW})
        in_header = {"schema.id.serializer": header_schema_id_serializer}
        two = registry.writer(source.topic, many, in_header)({"rows": ROWS[1:3]})
        registry.refusal = 503
        broker.send(
            source, [(None, *one), (None, *two), (None, one[0][:-1]), *requests(ROWS[3] | {"id": "d"})]
        )
        stream.reaches(1, "stream_waiting", on="registry")
        registry.refusal = None
        first, pair, plain = map(registry.read, at_least(3, broker, topics["target"]))
        stream.reaches(4, "stream_messages_total")
        assert stream.metric("stream_dead_letters_total", reason="unreadable") == 1

    assert (first["score"], first["scores"], first["bundle"]) == (expected[0], None, bundle.manifest.id)
    assert (pair["scores"], pair["decisions"]) == (expected[1:3], [int(one < 0.5) for one in expected[1:3]])
    assert (plain["id"], plain["score"]) == ("d", expected[3])
    assert registry.find(subject=f"{topics['target'].topic}-value")


def test_a_registry_that_refuses_at_the_start_is_named(bundle, topics):
    urls = {name: str(topic) for name, topic in topics.items()}
    with running_registry() as registry:
        registry.refusal = 403
        with pytest.raises(InputError, match="Cannot register the results' schema"):
            Stream(bundle, schema_registry=registry.url, **urls).run()
