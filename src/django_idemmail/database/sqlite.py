"""SQLite has one writer at a time. On other databases, there is nothing to do or wait for."""

import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from django.db import Error

from django_idemmail.exceptions import causes
from django_idemmail.models import Email

BRIEF_WAIT = 0.05
"""While a writer waits for SQLite's readers, it makes their own writes fail."""


def error_name(error: BaseException) -> str:
    return getattr(error.__cause__, "sqlite_errorname", "")


def take_write_lock(connection: Any) -> None:
    # SQLite fails a transaction that reads and then writes beside another writer. And with
    # autocommit off, only a write begins one: a savepoint that came first would commit itself.
    if connection.vendor == "sqlite":
        with connection.cursor() as cursor:
            cursor.execute(f"DELETE FROM {Email._meta.db_table} WHERE 0")


@contextmanager
def impatient(connection: Any) -> Iterator[None]:
    """For a while, the caller's connection waits as briefly as the second one does."""
    if connection.vendor != "sqlite":
        yield
        return
    usual = _pragma(connection, "busy_timeout")
    _pragma(connection, f"busy_timeout = {BRIEF_WAIT * 1000:.0f}")
    try:
        yield
    finally:
        _pragma(connection, f"busy_timeout = {usual}")


@contextmanager
def leaving_no_cursor() -> Iterator[None]:
    """A refused BEGIN leaves Django's cursor open, in a traceback that only the collector frees.

    On another thread, that would freeze the process while this connection waits for a lock.
    """
    callers_own = sys.exception()
    try:
        yield
    except Error as error:
        if error_name(error).startswith("SQLITE_BUSY"):
            for link in causes(error, since=callers_own):
                traceback.clear_frames(link.__traceback__)
        raise


def wait(connection: Any) -> float:
    """For how long it waits for a lock."""
    return _pragma(connection, "busy_timeout") / 1000


def is_impatient(connection: Any) -> bool:
    is_open = connection.vendor == "sqlite" and connection.connection is not None
    return is_open and wait(connection) <= BRIEF_WAIT


def has_a_lock(connection: Any) -> bool:
    """Whether its transaction has read or written. Only then does SQLite refuse a checkpoint."""
    try:
        with impatient(connection):
            _pragma(connection, "main.wal_checkpoint(PASSIVE)")  # Nothing, unless in WAL mode.
    except Error as error:
        return error_name(error) == "SQLITE_LOCKED"
    return False


def wait_in_wal_mode(connection: Any) -> float:
    """For how long it would wait for the lock, where an open cursor keeps no other from writing."""
    if connection.vendor != "sqlite" or connection.connection is None:
        return 0
    usual = wait(connection)
    with suppress(Error), impatient(connection):  # The other modes may be too locked to tell.
        if _pragma(connection, "journal_mode") == "wal":
            return usual
    return 0


def _pragma(connection: Any, text: str) -> Any:
    with connection.cursor() as cursor:
        return cursor.execute(f"PRAGMA {text}").fetchall()[0][0]
