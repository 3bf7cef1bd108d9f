"""Running statements with psycopg 3. Quoting, parsing and planning cost more than their work."""

import time
from typing import Any

from django_idemmail.database.statements import Statement

_PREPARE_AFTER = 2
_MOST_PARAMS, _MOST_BYTES = 64, 64 * 1024
_direct: dict[tuple[str, Any], bool] = {}


class _Recent:
    """A second's worth of one connection's statements, each with a cursor of its own.

    A cursor that repeats its statement keeps its type adapters, and the server keeps its plan.
    Not for longer: a plan that was made for a small table must not outlive it in a burst.
    """

    def __init__(self, connection: Any) -> None:
        self.raw = connection.connection
        self.until = time.monotonic() + 1
        self.may_prepare = _may_prepare(connection)
        self.cursors: dict[str, tuple[str, Any]] = {}


def execute(connection: Any, statement: Statement) -> Any:
    """Send the values beside the SQL instead of inside it. Returns a cursor to read, not close."""
    cursor, raw = connection.cursor(), connection.connection
    recent = vars(connection).get("_idemmail_recent")
    if not recent or recent.raw is not raw or recent.until < time.monotonic():
        recent = connection._idemmail_recent = _Recent(connection)
    # Django's wrapper stays around the cursor, for its errors, logging and execute_wrapper().
    sql, cursor.cursor = recent.cursors.get(statement.sql) or (
        f"{statement.sql} /* {recent.until} */",
        connection.Database.Cursor(raw),
    )
    projects_threshold = raw.prepare_threshold
    if _is_small(statement):
        recent.cursors[statement.sql] = sql, cursor.cursor
        if recent.may_prepare:
            raw.prepare_threshold = _PREPARE_AFTER
    else:  # A kept cursor would hold on to its values, and a kept plan to the server's memory.
        recent.cursors.pop(statement.sql, None)
    try:
        cursor.execute(sql, statement.params)
    finally:
        raw.prepare_threshold = projects_threshold
    return cursor.cursor


def _is_small(statement: Statement) -> bool:
    sizes = [len(value) for value in statement.params if type(value) is bytes]
    return len(statement.params) <= _MOST_PARAMS and sum(sizes) <= _MOST_BYTES


def _may_prepare(connection: Any) -> bool:
    settings = connection.settings_dict
    if "prepare_threshold" in settings["OPTIONS"]:
        return False
    # A pooler may lose prepared statements. It shows by greeting clients with a made-up pid.
    server = settings["HOST"], settings["PORT"]
    if server not in _direct:
        with connection.cursor() as cursor:
            cursor.execute("SELECT pg_backend_pid()")
            _direct[server] = cursor.fetchone()[0] == connection.connection.info.backend_pid
    return _direct[server]
