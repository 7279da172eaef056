"""Helpers for tests that start processes."""

import contextlib
import signal
import socket
import subprocess
import time
from pathlib import Path

PACKAGE = Path(__file__).resolve().parents[1]
CHECKOUT = PACKAGE.parents[1]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def eventually(is_true, *ignored_errors):
    deadline = time.monotonic() + 60
    while time.monotonic() < deadline:
        with contextlib.suppress(*ignored_errors):
            if is_true():
                return
        time.sleep(0.02)
    raise AssertionError("waited in vain")


@contextlib.contextmanager
def running(command, stop=signal.SIGTERM, **options):
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, **options) as process:
        try:
            yield
        finally:
            process.send_signal(stop)
