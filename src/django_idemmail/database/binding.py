"""Send a large value to PostgreSQL as it is.

Django writes parameters into the SQL, where an attachment doubles in size and must be parsed.
"""

from collections.abc import Sequence
from typing import Any

_LARGE = 64 * 1024


def bind_large_values_on_server(cursor: Any, params: Sequence[Any]) -> None:
    """Only for a statement whose parameters all take their types from columns, as an INSERT's do.

    Nothing is prepared, so a pooler such as PgBouncer is no obstacle.
    """
    driver = cursor.db.Database
    if driver.__name__ == "psycopg" and any(
        type(param) is driver.Binary and len(param.obj) > _LARGE for param in params
    ):
        cursor.cursor.close()
        cursor.cursor = driver.Cursor(cursor.db.connection)
