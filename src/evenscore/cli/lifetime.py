"""Running a loop until SIGTERM or Ctrl-C, and ending in good time even if it is stuck."""

import gc
import os
import signal
import threading
from collections.abc import Callable

from evenscore.core.telemetry.logs import configure_logging

_DRAIN_SECONDS = 7


def run_until_signalled(
    run: Callable[[], None],
    stop: Callable[[], None],
    *,
    reload: Callable[[], None] | None = None,
    json_logs: bool = False,
) -> None:
    """Call ``run``. SIGTERM and Ctrl-C call ``stop``, and SIGHUP calls ``reload``, which must not block."""
    configure_logging(json_logs=json_logs)

    def on_signal(*_: object) -> None:
        threading.Thread(target=stop).start()
        # A Kafka client that has lost its broker cannot be interrupted, and nothing unsaved was committed.
        deadline = threading.Timer(_DRAIN_SECONDS, os._exit, [0])
        deadline.daemon = True
        deadline.start()

    signal.signal(signal.SIGTERM, on_signal)
    signal.signal(signal.SIGINT, on_signal)
    if reload and hasattr(signal, "SIGHUP"):
        signal.signal(signal.SIGHUP, lambda *_: reload())
    gc.freeze()  # Or each full collection, several a second under load, walks every imported library.
    run()


def end_with_input() -> None:
    """Have this process signalled when its standard input closes, as a pipe does when its owner is killed."""

    def wait() -> None:
        os.read(0, 1)
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=wait, daemon=True).start()
