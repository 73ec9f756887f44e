import threading

from evenscore.service.deployment.metrics import Metrics
from evenscore.service.deployment.supervisor import MAX_FAILURES, Supervisor
from support.processes import eventually
from support.serving import metric


def test_a_loop_that_fails_restarts_and_is_logged_without_its_message(caplog):
    metrics, errors = Metrics(), [SystemExit(), ValueError("income " + "9" * 6)]

    def run():
        if errors:
            raise errors.pop()

    supervisor = Supervisor(metrics, backoff_seconds=0.001)
    thread = supervisor.start("test", run)
    thread.join(30)
    assert (thread.is_alive(), errors, supervisor.fault) == (False, [], None)
    assert metric(metrics.exposition().decode(), "evenscore_loop_restarts_total", loop="test") == 2
    assert "ValueError" in caplog.text
    assert "999999" not in caplog.text


def test_a_loop_that_keeps_failing_fails_liveness_until_it_has_settled():
    mended, calls = threading.Event(), []

    def step():
        calls.append(1)
        assert mended.is_set()

    supervisor = Supervisor(Metrics(), backoff_seconds=0.001, settled_seconds=1)
    supervisor.every("test", 0.001, step)
    assert "'test' keeps failing" in eventually(lambda: supervisor.fault)
    assert len(calls) >= MAX_FAILURES
    mended.set()
    eventually(lambda: supervisor.fault is None)
    supervisor.close()
