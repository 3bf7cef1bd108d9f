"""Django's pools cannot cross a fork. One that a send opened would not exist without us."""

import os
from typing import Any

from django.db import connections

_opened_by_us: set[str] = set()


def will_lend(connection: Any) -> bool:
    """Whether the next query takes a connection from a pool."""
    pool = connection.connection is None and getattr(connection, "pool", None)
    if pool and pool.closed:
        _opened_by_us.add(connection.alias)
    return bool(pool)


def is_dry(connection: Any) -> bool:
    """Whether the next query would have to wait until another thread gives a connection back."""
    if not (pool := connection.connection is None and getattr(connection, "pool", None)):
        return False
    stats = pool.get_stats()
    return not (pool.closed or stats["pool_available"] or stats["pool_size"] < stats["pool_max"])


def _before_fork() -> None:
    while _opened_by_us:
        connection: Any = connections[_opened_by_us.pop()]
        if connection.connection is None and not connection.pool.get_stats()["requests_waiting"]:
            connection.close_pool()  # Django makes another when one is needed.


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork)
