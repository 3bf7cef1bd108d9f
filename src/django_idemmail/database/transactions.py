"""What the caller has open, and how to keep other people's errors from breaking it."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from django.db import Error, connections, transaction

from django_idemmail import private


def is_open(connection: Any) -> bool:
    if connection.in_atomic_block:
        return not all(private.atomic_blocks(connection))
    if connection.connection is None:
        return not connection.settings_dict["AUTOCOMMIT"]
    return not connection.autocommit


def is_manual_on_postgresql(connection: Any) -> bool:
    in_use = connection.vendor == "postgresql" and connection.connection is not None
    return in_use and not (connection.autocommit or connection.in_atomic_block)


@contextmanager
def savepoints() -> Iterator[None]:
    """One in each transaction that this thread has open, to go back to if the block breaks it."""
    with suppress(Error), ExitStack() as stack:  # A connection that has gone has nothing to save.
        for one in connections.all(initialized_only=True):
            if _could_break(one):
                with suppress(Error):
                    stack.enter_context(transaction.atomic(using=one.alias))
        yield


def _could_break(connection: Any) -> bool:
    if is_manual_on_postgresql(connection):
        return bool(connection.connection.info.transaction_status)
    in_block = connection.in_atomic_block and is_open(connection)
    return in_block and not connection.needs_rollback
