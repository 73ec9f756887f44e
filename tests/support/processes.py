"""Running evenscore and other programs, on loopback."""

import socket
import subprocess
import sys
import time
from contextlib import contextmanager

from click.testing import CliRunner

from evenscore.cli import main

EVENSCORE = [sys.executable, "-m", "evenscore"]


def cli(*arguments, status=0):
    """Run a command in this process, check its exit status, and return Click's result."""
    result = CliRunner().invoke(main, [str(argument) for argument in arguments], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def eventually(check, seconds=90):
    """Return the first true result of a check that may also fail an assertion or a connection."""
    import httpx

    deadline = time.monotonic() + seconds
    while True:
        try:
            if result := check():
                return result
            raise AssertionError(f"still {result!r} after {seconds} s")
        except (AssertionError, OSError, httpx.TransportError):
            if time.monotonic() > deadline:
                raise
        time.sleep(0.1)


@contextmanager
def running(command, **options):
    """Start a program, and end it on the way out."""
    process = subprocess.Popen([str(part) for part in command], **options)
    try:
        yield process
    finally:
        process.terminate()
        try:
            process.wait(20)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
