"""What the caller has open, and how to keep other people's errors from breaking it."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from django.db import Error, connections, transaction

from django_idemmail import private

# libpq's transaction statuses.
_IDLE, _BEGUN, _ABORTED = 0, 2, 3


def is_open(connection: Any) -> bool:
    if connection.in_atomic_block:
        return not all(private.atomic_blocks(connection))
    if connection.connection is None:
        return not connection.settings_dict["AUTOCOMMIT"]
    return not connection.autocommit


def check_not_broken(connection: Any) -> None:
    """With autocommit off, an `atomic()` that cannot begin would forbid the caller's rollback."""
    connection.validate_no_broken_transaction()
    if _manual_status(connection) == _ABORTED:
        raise transaction.TransactionManagementError("An error has aborted this transaction.")


@contextmanager
def begins_none(connection: Any) -> Iterator[None]:
    """With autocommit off, a read may begin a transaction, which is then ours to end."""
    was_idle = _manual_status(connection) == _IDLE
    yield
    if was_idle:
        connection.rollback()


@contextmanager
def savepoints() -> Iterator[None]:
    """One in each transaction that this thread has open, to go back to if the block breaks it."""
    not_begun = []
    with suppress(Error), ExitStack() as stack:  # A connection that has gone has nothing to save.
        for one in connections.all(initialized_only=True):
            status = _manual_status(one)
            if status == _BEGUN or (
                one.in_atomic_block and is_open(one) and not one.needs_rollback
            ):
                with suppress(Error):
                    stack.enter_context(transaction.atomic(using=one.alias))
            elif status != _ABORTED:
                not_begun.append(one)
        yield
        for one in not_begun:
            if _manual_status(one) == _ABORTED:
                one.rollback()


def _manual_status(connection: Any) -> int | None:
    """On PostgreSQL with autocommit off, where any failed query aborts the transaction."""
    in_use = connection.vendor == "postgresql" and connection.connection is not None
    if in_use and not (connection.autocommit or connection.in_atomic_block):
        return connection.connection.info.transaction_status
    return None
