import httpx
import psutil

from evenscore.service.server import attached_monitor
from support.processes import eventually, free_port
from support.serving import in_process, metric


def test_a_monitor_that_dies_is_logged_and_started_again_and_counts_the_same_rows(
    bundle, bundle_path, rows, tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr("evenscore.service.server.MONITOR_RESTART_SECONDS", 0.01)
    events, port, others = f"file:{tmp_path / 'events'}", free_port(), set(psutil.Process().children())
    with in_process(bundle, events=events) as client:
        client.post("/v1/score", json={"rows": rows})

    def has_counted():
        page = httpx.get(f"http://127.0.0.1:{port}/metrics").text
        return metric(page, "evenscore_monitor_events_total") == len(rows)

    with attached_monitor([bundle_path], events, "127.0.0.1", port):
        eventually(has_counted)
        (first,) = set(psutil.Process().children()) - others
        first.kill()
        eventually(lambda: "The monitor ended with status -9, and starts again." in caplog.text)
        eventually(has_counted)
    assert set(psutil.Process().children()) <= others
    assert caplog.text.count("starts again") == 1
