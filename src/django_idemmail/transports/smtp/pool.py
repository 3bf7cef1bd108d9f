"""Idle SMTP connections, kept between sends and shared by the threads of one process."""

import atexit
import os
import smtplib
import threading
import time
from collections.abc import Hashable
from contextlib import suppress

# Servers wait five minutes by the RFC, but firewalls forget sooner, and without a word.
IDLE_LIMIT = 30
MOST_IDLE = 64

_lock = threading.Lock()
_idle: list[tuple[float, Hashable, smtplib.SMTP]] = []  # Oldest first.


def take(account: Hashable) -> smtplib.SMTP | None:
    """The account's most recently used connection. It may have gone stale."""
    _expire(time.monotonic() - IDLE_LIMIT)
    with _lock:
        for position in reversed(range(len(_idle))):
            if _idle[position][1] == account:
                return _idle.pop(position)[2]
    return None


def keep(account: Hashable, connection: smtplib.SMTP) -> None:
    with _lock:
        _idle.append((time.monotonic(), account, connection))


def discard(connection: smtplib.SMTP) -> None:
    """Say goodbye, without waiting for the answer."""
    with suppress(OSError):
        if connection.sock:
            connection.sock.setblocking(False)
            connection.sock.send(b"QUIT\r\n")
    connection.close()


@atexit.register
def close_all() -> None:
    _expire(float("inf"))


def _expire(used_before: float) -> None:
    with _lock:
        while _idle and (_idle[0][0] < used_before or len(_idle) > MOST_IDLE):
            discard(_idle.pop(0)[2])


def _forget_after_fork() -> None:
    # The sessions are the parent's: close our copies of the sockets, and send nothing.
    global _lock
    _lock = threading.Lock()
    while _idle:
        _idle.pop()[2].close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_after_fork)
