"""Mail that is sent while other mail is: by a signal receiver, or by a log handler."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from django_idemmail.transports.attempt import Outcome


@dataclass(frozen=True)
class Call:
    depth: int
    given_up: dict[str, Outcome]
    """Shared with the calls around it, so that a silent service costs them all one timeout."""


_current: ContextVar[Call | None] = ContextVar("idemmail_call", default=None)
_thread = threading.local()  # A transaction is a thread's, whatever context it is used in.


def with_the_rest_of_its_commit(hook: Callable[[], None]) -> Callable[[], None]:
    """Each send in a transaction has its own commit hook. Together they count as one call."""
    call = vars(_thread).setdefault("next_commit", Call(0, {}))

    def run() -> None:
        if getattr(_thread, "next_commit", None) is call:
            del _thread.next_commit
        token = _current.set(_current.get() or call)
        try:
            hook()
        finally:
            _current.reset(token)

    return run


@contextmanager
def sending() -> Iterator[Call]:
    outer = _current.get()
    token = _current.set(call := Call(outer.depth + 1, outer.given_up) if outer else Call(1, {}))
    try:
        yield call
    finally:
        _current.reset(token)
