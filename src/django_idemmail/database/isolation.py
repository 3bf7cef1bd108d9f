"""Isolation levels. At PostgreSQL's SERIALIZABLE, a read of ours could fail anyone's commit."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from operator import itemgetter
from typing import Any

from django.db import transaction

from django_idemmail.database import errors, sqlite

USUAL, STRICT = "read committed", "serializable"

_server = itemgetter("HOST", "PORT", "NAME", "USER")
_server_defaults: dict[object, str] = {}


def of_transactions(connection: Any) -> str:
    if connection.vendor == "postgresql":
        asked = connection.settings_dict["OPTIONS"].get("isolation_level")
        if asked is None:
            return _of_statements(connection)
    level = getattr(connection, "isolation_level", None) or USUAL
    return str(getattr(level, "name", level)).lower().replace("_", " ")


def statements_are_strict(connection: Any) -> bool:
    """Django's option does not reach statements in autocommit, but the server's default does."""
    return connection.vendor == "postgresql" and _of_statements(connection) == STRICT


def _of_statements(connection: Any) -> str:
    settings = connection.settings_dict
    server = (_server(settings), settings["OPTIONS"].get("options", ""))
    if server not in _server_defaults:
        _server_defaults[server] = _ask(connection, "SHOW default_transaction_isolation")
    return _server_defaults[server]


def _ask(connection: Any, sql: str) -> str:
    # Past Django's cursor, for which a tenant backend would run a statement first.
    connection.ensure_connection()
    with connection.wrap_database_errors, connection.connection.cursor() as cursor:
        cursor.execute(sql)
        return cursor.fetchone()[0] if cursor.description else ""


@contextmanager
def atomic(connection: Any, *, savepoint: bool = True) -> Iterator[None]:
    """A transaction that we begin needs no more than the usual level."""
    ours = not connection.in_atomic_block and connection.get_autocommit()
    with (
        sqlite.leaving_no_cursor() if connection.vendor == "sqlite" else nullcontext(),
        errors.back_in_autocommit(connection) if ours else nullcontext(),
        transaction.atomic(using=connection.alias, savepoint=savepoint),
    ):
        if ours and connection.vendor == "postgresql" and of_transactions(connection) == STRICT:
            _ask(connection, "SET TRANSACTION ISOLATION LEVEL READ COMMITTED")
        yield
