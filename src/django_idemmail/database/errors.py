"""What a failed write proves, and when it is worth repeating."""

import random
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from django.db import Error, InterfaceError, OperationalError

from django_idemmail.database import sqlite
from django_idemmail.exceptions import causes, is_interruption

T = TypeVar("T")

# Serialization failures and deadlocks: PostgreSQL's states, then MySQL's and MariaDB's codes.
_LOST_A_RACE = ("40001", "40P01", 1213, 1020)
_MOST_RACES = 40


class Busy(OperationalError):
    """The database is up, but had no connection or lock for us in time. Nothing was written."""


class Contended(OperationalError):
    """Another process wrote the same row first. The work is done again."""


class AnswerLost(OperationalError):
    """The connection went in mid-write and has not come back, so the write may stand."""


def repeat(connection: Any, work: Callable[[], T], patience: float = 0) -> T:
    """Outside a transaction, do `work` again after a lost race or a dropped connection."""
    deadline = time.monotonic() + patience
    races = failures = 0
    dropped = False
    while True:
        used = None
        try:
            connection.ensure_connection()
            used = connection.connection
            with sqlite.leaving_no_cursor():
                return work()
        except (OperationalError, InterfaceError) as error:
            if _lost_a_race(error) and (races := races + 1) < _MOST_RACES:
                time.sleep(random.uniform(0, 0.001 * races))
                continue
            if sqlite.error_name(error) == "SQLITE_BUSY_SNAPSHOT":  # No wait would help.
                raise Busy(*error.args) from error
            # A failed atomic() has opened a new connection by now.
            gone = _drop_if_unusable(connection) or connection.connection is not used
            dropped = dropped or (gone and used is not None)
            if (dropped and not failures) or time.monotonic() < deadline:
                time.sleep(min(0.02 * failures**2, 1))
                failures += 1
            elif dropped:
                raise AnswerLost(*error.args) from error
            else:
                raise_if_locked(error)
                raise
        except BaseException as error:
            if is_interruption(error):  # It may have left the driver in mid-statement.
                _drop_if_unusable(connection)
            raise


@contextmanager
def back_in_autocommit(connection: Any) -> Iterator[None]:
    """A time limit in `atomic()`'s own BEGIN or COMMIT would leave later writes uncommitted."""
    callers_own = sys.exception()
    try:
        yield
    except BaseException as error:
        # Django's clean-up may have failed in turn, and hidden it.
        cause = next(filter(is_interruption, causes(error, since=callers_own)), None)
        if cause is None:
            raise
        if not _drop_if_unusable(connection):
            with suppress(Error):
                connection.rollback()
                connection.set_autocommit(True)
        raise cause from cause.__cause__


def may_pass(error: BaseException) -> bool:
    """Whether the same work could succeed later. SQLite reports a missing table alike."""
    passing = isinstance(error, OperationalError | InterfaceError)
    return passing and sqlite.error_name(error) != "SQLITE_ERROR"


def raise_if_locked(error: Exception) -> None:
    if sqlite.error_name(error).startswith(("SQLITE_BUSY", "SQLITE_LOCKED")):
        raise Busy(*error.args) from error


def _lost_a_race(error: Exception) -> bool:
    cause = error.__cause__
    codes = (getattr(cause, "sqlstate", None), getattr(cause, "pgcode", None), *error.args[:1])
    return isinstance(error, Contended) or any(code in _LOST_A_RACE for code in codes)


def _drop_if_unusable(connection: Any) -> bool:
    if connection.connection is None or connection.is_usable():
        return connection.connection is None
    with suppress(Error):
        connection.close()
    return True
