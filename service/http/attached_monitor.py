"""The monitor that ``serve --monitor`` runs beside the service."""

import logging
import os
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

# As long as a shutdown can take, since Ctrl-C ends the monitor before the service.
RESTART_SECONDS = 10.0
_POLL_SECONDS = 1.0
_STOP_SECONDS = 1.5

_log = logging.getLogger(__name__)


@contextmanager
def attached_monitor(bundles: Sequence[Path], events: str, host: str, port: int) -> Iterator[None]:
    """Keep a monitor running. It ends with its input, so it does not outlive a service that is killed."""
    options = ["--events", events, "--host", host, "--port", str(port), "--attached"]
    paths = [str(path.absolute()) for path in bundles]
    command = [sys.executable, "-P", "-m", "evenscore", "monitor", *paths, *options]
    environment, stopped = os.environ.copy(), threading.Event()  # Without what is exported for the workers.

    def keep_running() -> None:
        while True:
            try:
                cause = f"ended with status {_run(command, environment, stopped)}"
            except OSError as error:
                cause = f"could not start ({error.strerror})"
            if stopped.wait(RESTART_SECONDS):
                return
            _log.error("The monitor %s, and starts again.", cause)

    thread = threading.Thread(target=keep_running, name="evenscore-monitor", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stopped.set()
        thread.join()


def _run(command: list[str], environment: dict[str, str], stopped: threading.Event) -> int:
    """Run a program until it ends or ``stopped`` is set, and give its exit status."""
    with subprocess.Popen(command, stdin=subprocess.PIPE, env=environment) as process:
        while process.poll() is None:
            if stopped.wait(_POLL_SECONDS):
                process.terminate()
                with suppress(subprocess.TimeoutExpired):
                    process.wait(_STOP_SECONDS)
                process.kill()
                break
    return process.returncode
