import shutil
import socket

import pytest

from support.processes import cli, free_port


@pytest.mark.parametrize("flag", ["--port", "--monitor-port"])
def test_a_busy_port_is_refused_by_its_option(bundle_path, flag):
    with socket.create_server(("127.0.0.1", 0)) as holder:
        busy = holder.getsockname()[1]
        result = cli("serve", bundle_path, "--monitor", "--port", free_port(), flag, busy, status=2)
    assert f"127.0.0.1:{busy}: Address already in use. Change {flag}" in result.output


def test_a_missing_bundle_is_refused(tmp_path):
    assert "is not a bundle" in cli("serve", tmp_path / "absent", status=2).output


def test_a_damaged_bundle_is_refused(bundle_path, tmp_path):
    damaged = shutil.copytree(bundle_path, tmp_path / "bundle")
    (damaged / "model.txt").write_text("tree")
    assert "model.txt does not match its checksum" in cli("serve", damaged, status=2).output


def test_a_bad_events_url_is_refused(bundle_path):
    assert "kafka://host:port/topic" in cli("serve", bundle_path, "--events", "scores", status=2).output


def test_an_events_file_that_cannot_be_written_is_refused(bundle_path, tmp_path):
    result = cli("serve", bundle_path, "--port", free_port(), "--events", f"file:{tmp_path}", status=2)
    assert "Cannot write events" in result.output
