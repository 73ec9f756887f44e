import threading
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import patch

from prometheus_client import CollectorRegistry

from evenscore.core.data.schema import Rows
from evenscore.service.deployment.outputs.output import Output, OutputMetrics
from support.streaming import scored_batch


def kept_and_dropped(batch, times, limit):
    """Put a batch into a queue whose writer is held up, and count the rows."""
    registry, written, released = CollectorRegistry(), [], threading.Event()
    writer = SimpleNamespace(write=lambda lot: released.wait(60) and written.extend(lot), close=lambda: None)
    with patch("evenscore.service.deployment.outputs.output.MAX_PENDING_BYTES", limit):
        queue = Output(writer, OutputMetrics("test", registry))
    for _ in range(times):
        queue.put(batch)
    released.set()
    queue.close(60)
    dropped = registry.get_sample_value("evenscore_test_dropped_total", {"reason": "overflow"})
    return sum(map(len, written)), dropped


def test_an_idle_queue_takes_a_request_that_is_larger_than_its_limit(bundle):
    assert kept_and_dropped(scored_batch(bundle, 100), 2, limit=1000) == (100, 100)


def test_the_text_of_unseen_categories_counts_towards_the_limit(bundle):
    batch = scored_batch(bundle, 1)
    wordy = replace(batch.scored, rows=Rows(batch.scored.rows.values, ("x" * 100_000,)))
    assert kept_and_dropped(replace(batch, scored=wordy), 10, limit=250_000) == (2, 8)
