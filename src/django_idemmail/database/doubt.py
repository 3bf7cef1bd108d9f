"""Telling a write that certainly failed from one whose answer was lost."""

import selectors
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from django.db import InterfaceError, OperationalError

_TRUSTED_FOR = 0.1
_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)  # Cheapest to set up.


@contextmanager
def watching_commit(connection: Any, on_doubt: Callable[[], object]) -> Iterator[None]:
    """Call `on_doubt` if the connection is lost in the block, whose write may then stand."""
    used = connection.connection
    if connection.vendor != "sqlite" and not _surely_connected(connection):
        with connection.cursor() as cursor:
            cursor.execute("SELECT 1")  # A server that is gone already leaves no doubt.
    try:
        yield
    except (OperationalError, InterfaceError):
        if connection.connection is not used or not connection.is_usable():
            on_doubt()
        raise
    connection._idemmail_trusted_until = time.monotonic() + _TRUSTED_FOR


def _surely_connected(connection: Any) -> bool:
    """PostgreSQL answered a moment ago, and has not hung up since."""
    recent = time.monotonic() < getattr(connection, "_idemmail_trusted_until", 0)
    if connection.vendor != "postgresql" or not recent or connection.connection.closed:
        return False
    with _Selector() as selector:
        selector.register(connection.connection, selectors.EVENT_READ)
        return not selector.select(0)
