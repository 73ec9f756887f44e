import threading
from contextlib import closing

from evenscore.service.deployment.metrics import Metrics
from evenscore.service.streaming.progress import StreamProgress
from evenscore.service.streaming.source import RequestSource
from support.processes import eventually


def test_a_slow_micro_batch_is_followed_by_small_ones_which_then_grow(broker, monkeypatch):
    topic, progress = broker.topic(), StreamProgress(Metrics(), threading.Event())
    broker.send(topic, [(None, b"{}")] * 200)
    with closing(RequestSource(topic, topic.topic, 32, progress)) as source:
        sizes = [len(eventually(source.poll))]
        for slow_after in (-1, 600, 600, 600, 600):
            monkeypatch.setattr("evenscore.service.streaming.source._SLOW_SECONDS", slow_after)
            sizes.append(len(eventually(source.poll)))
    assert sizes == [32, 4, 8, 16, 32, 32]
