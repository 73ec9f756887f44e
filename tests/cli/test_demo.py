import re
import subprocess

import httpx
import pytest

from support.processes import EVENSCORE, eventually, running


@pytest.mark.timeout(600)
def test_the_demo_runs_through_a_broker_keeps_running_and_stops_cleanly(broker, tmp_path):
    topic, log = broker.topic(), tmp_path / "log"
    command = [*EVENSCORE, "demo", "--keep-running", "--events", topic, "--out", tmp_path]
    with log.open("w") as file, running(command, stdout=file, stderr=subprocess.STDOUT) as demo:
        eventually(
            lambda: "Still running" in log.read_text() or demo.poll() is not None, 400
        )  # It fits twice.
        story = "OVER THE LIMIT.*values rose for female.*Against the bundle in use.*back under its limit"
        assert re.search(story, log.read_text(), re.DOTALL)
        pages = re.search(r"Scores: (\S+)/v1/score +Status page: (\S+)", log.read_text()).groups()
        assert httpx.get(pages[1], timeout=60).is_success
        demo.terminate()
        assert demo.wait(60) == 0

    assert "To try next" in log.read_text()
    assert broker.read(topic)
    for page in pages:
        with pytest.raises(httpx.ConnectError):
            httpx.get(page)
