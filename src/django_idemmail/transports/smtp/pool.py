"""SMTP connections, kept while mail is flowing and shared by the threads of one process."""

import atexit
import os
import smtplib
import threading
import time
from collections.abc import Hashable
from contextlib import suppress

# An idle connection takes up one of the few that a server allows each client.
IDLE_LIMIT = 1.5
# Servers end old sessions without warning, and doing so at the final dot would leave doubt.
AGE_LIMIT = 10


class Session:
    def __init__(self, connection: smtplib.SMTP, account: Hashable, keep_alive: float) -> None:
        self.connection, self.account, self.keep_alive = connection, account, keep_alive
        self.retires_at = time.monotonic() + max(AGE_LIMIT, 5 * keep_alive)
        self.closes_at = 0.0

    @property
    def retired(self) -> bool:
        return time.monotonic() >= self.retires_at

    def quit(self) -> None:
        """Say goodbye, without waiting for the answer."""
        with suppress(OSError):
            if self.connection.sock:
                self.connection.sock.setblocking(False)
                self.connection.sock.send(b"QUIT\r\n")
        self.connection.close()


_lock = threading.Lock()
_idle: list[Session] = []
_watched = False


def take(account: Hashable) -> Session | None:
    """The account's most recently used session. It may have gone stale."""
    with _lock:
        _close_due(time.monotonic())
        for position in reversed(range(len(_idle))):
            if _idle[position].account == account:
                return _idle.pop(position)
    return None


def keep(session: Session) -> None:
    global _watched
    if not session.connection.sock:
        return
    session.closes_at = min(time.monotonic() + session.keep_alive, session.retires_at)
    with _lock:
        _idle.append(session)
        _close_due(time.monotonic())
        if _idle and not _watched:
            with suppress(RuntimeError):  # No thread starts once the interpreter is exiting.
                threading.Thread(target=_watch, name="idemmail-smtp", daemon=True).start()
                _watched = True


@atexit.register
def close_all() -> None:
    with _lock:
        _close_due(float("inf"))


def _watch() -> None:
    global _watched
    while True:
        time.sleep(0.2)
        with _lock:
            _close_due(time.monotonic())
            if not _idle:
                _watched = False
                return


def _close_due(now: float) -> None:
    for session in [session for session in _idle if session.closes_at <= now]:
        _idle.remove(session)
        session.quit()


def _forget_after_fork() -> None:
    # The sessions are the parent's: close our copies of the sockets, and send nothing.
    global _lock, _watched
    _lock, _watched = threading.Lock(), False
    while _idle:
        _idle.pop().connection.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_after_fork)
