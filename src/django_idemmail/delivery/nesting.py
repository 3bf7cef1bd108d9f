"""Mail that is sent while other mail is: by a signal receiver, or by a log handler."""

from collections.abc import Iterator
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


@contextmanager
def sending() -> Iterator[Call]:
    outer = _current.get()
    token = _current.set(call := Call(outer.depth + 1, outer.given_up) if outer else Call(1, {}))
    try:
        yield call
    finally:
        _current.reset(token)
