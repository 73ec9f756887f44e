import threading
from contextlib import closing

from evenscore.service.deployment.metrics import Metrics
from evenscore.service.streaming.loop import RequestSource
from evenscore.service.streaming.progress import StreamProgress
from support.processes import eventually
from support.streaming import ROWS, requests, streaming


def test_a_slow_micro_batch_is_followed_by_small_ones_which_then_grow(broker, monkeypatch):
    topic, progress = broker.topic(), StreamProgress(Metrics(), threading.Event())
    broker.send(topic, [(None, b"{}")] * 200)
    with closing(RequestSource(topic, topic.topic, 32, progress)) as source:
        sizes = [len(eventually(source.poll))]
        for slow_after in (-1, 600, 600, 600, 600):
            monkeypatch.setattr("evenscore.service.streaming.loop._SLOW_SECONDS", slow_after)
            sizes.append(len(eventually(source.poll)))
    assert sizes == [32, 4, 8, 16, 32, 32]


def test_requests_that_expired_unscored_are_counted_once(bundle, broker, topics, caplog):
    source = topics["source"]
    broker.send(source, requests(*ROWS[:3]))
    broker.expire(source, 1)  # A new group has lost nothing.
    for sent, expired in ((0, 0), (10, 6), (1, 0)):
        broker.send(source, requests(*ROWS[:sent]))
        broker.expire(source, 9 if sent else 1)
        with streaming(bundle, consumer_group=source.topic, **topics) as stream:
            end = broker.read(source)[-1].offset + 1
            eventually(lambda end=end: broker.committed(source, source.topic) == end)
            assert stream.metric("stream_expired_messages_total") == expired
    assert len(broker.read(topics["target"])) == 2 + 4 + 1
    assert f"Kafka deleted 6 messages of {source.topic}-0, from offset 3" in caplog.text
