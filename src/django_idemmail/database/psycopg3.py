"""Running statements with psycopg 3. Quoting, parsing and planning cost more than their work."""

import time
from typing import Any

from django_idemmail.database.statements import Statement

_PREPARE_AFTER = 2
_MOST_PREPARED_PARAMS = 64  # Larger statements seldom recur, and their plans take server memory.
_direct: dict[tuple[str, Any], bool] = {}


def execute(cursor: Any, statement: Statement) -> None:
    """Through Django's `cursor`, but with the values sent beside the SQL instead of inside it."""
    connection = cursor.db.connection
    cursor.cursor = cursor.db.Database.Cursor(connection)
    projects_threshold = connection.prepare_threshold
    if len(statement.params) <= _MOST_PREPARED_PARAMS and _may_prepare(cursor):
        connection.prepare_threshold = _PREPARE_AFTER
    try:
        # A plan lasts a second: one that was made for a small table must not outlive it in a burst.
        cursor.execute(f"{statement.sql} /* {int(time.monotonic())} */", statement.params)
    finally:
        connection.prepare_threshold = projects_threshold


def _may_prepare(cursor: Any) -> bool:
    settings = cursor.db.settings_dict
    if "prepare_threshold" in settings["OPTIONS"]:
        return False
    # A pooler may lose prepared statements. It shows by greeting clients with a made-up pid.
    server = settings["HOST"], settings["PORT"]
    if server not in _direct:
        cursor.execute("SELECT pg_backend_pid()")
        _direct[server] = cursor.fetchone()[0] == cursor.db.connection.info.backend_pid
    return _direct[server]
