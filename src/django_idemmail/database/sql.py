"""Plain SQL for the claim, the point of no return and the result, which run for every email.

Compiling them with the ORM each time would cost more than running them.
"""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from functools import cache
from itertools import groupby
from typing import Any, NamedTuple
from uuid import UUID

from django.db import DatabaseError
from django.db.models import Choices, Model

# Within SQLite's 999 parameters, and far within any MySQL server's max_allowed_packet.
_PARAMS_PER_INSERT, _BYTES_PER_INSERT = 900, 1024 * 1024
_AS_IT_IS = frozenset({type(None), str, int, bytes})
_CODECS = {"UTF8": None, "SQL_ASCII": None, "LATIN1": "latin-1"}
_MYSQL_BAD_CHARACTER = 1366
_BEYOND_UTF8MB3, _BEYOND_ASCII = re.compile("[\U00010000-\U0010ffff]"), re.compile("[^\0-\x7f]")


class Statement(NamedTuple):
    sql: str
    params: Sequence[Any] = ()


@cache
def _fields(model: type[Model]) -> dict[str, Any]:
    return {field.attname: field for field in model._meta.concrete_fields if not field.auto_created}


def adapt(connection: Any, model: type[Model], column: str, value: Any) -> Any:
    if (kind := type(value)) in _AS_IT_IS:
        return value
    # What every email is made of. The fields would give the same, in a dozen calls.
    if kind is UUID:
        return value.hex
    if isinstance(value, Choices):
        return value.value
    if kind is datetime and value.tzinfo and connection.vendor == "postgresql":
        return value
    # Who has yet to get an email must not change.
    if kind in (list, dict) and column != "pending" and (codec := _narrow_codec(connection)):
        value = json.loads(_narrowed(json.dumps(value, ensure_ascii=False), codec))
    return _fields(model)[column].get_db_prep_save(value, connection)


def _narrow_codec(connection: Any) -> str | None:
    """Known beforehand on PostgreSQL, where a failed statement would end the transaction."""
    if connection.vendor != "postgresql" or connection.connection is None:
        return None
    encoding = connection.connection.info.parameter_status("server_encoding")
    return _CODECS.get(encoding, "ascii")


def _narrowed(value: Any, codec: str) -> Any:
    return value.encode(codec, "replace").decode(codec) if isinstance(value, str) else value


def marks(count: int) -> str:
    return ", ".join(["%s"] * count)


def execute(connection: Any, statement: Statement) -> int:
    """Count the rows written. Characters that a column cannot hold are replaced."""
    sql, params = statement
    with connection.cursor() as cursor:
        if codec := _narrow_codec(connection):
            params = [_narrowed(one, codec) for one in params]
        for unfit in (_BEYOND_UTF8MB3, _BEYOND_ASCII):
            try:
                cursor.execute(sql, params)
                return cursor.rowcount
            except (DatabaseError, UnicodeEncodeError) as error:
                if error.args[:1] != (_MYSQL_BAD_CHARACTER,) and isinstance(error, DatabaseError):
                    raise
            params = [unfit.sub("?", one) if isinstance(one, str) else one for one in params]
        cursor.execute(sql, params)
        return cursor.rowcount


def fetch(connection: Any, statement: Statement) -> list[tuple[Any, ...]]:
    with connection.cursor() as cursor:
        cursor.execute(*statement)
        return list(cursor.fetchall())


def which_find_rows(connection: Any, queries: Sequence[Statement | None]) -> list[bool]:
    """In one round trip. None finds none."""
    tests = ", ".join(f"EXISTS ({query.sql})" if query else "0" for query in queries)
    params = [param for query in queries if query for param in query.params]
    return list(map(bool, fetch(connection, Statement(f"SELECT {tests}", params))[0]))


def _columns_and_params(connection: Any, rows: Sequence[Model]) -> tuple[list[str], list[Any]]:
    model, states = type(rows[0]), [vars(row) for row in rows]
    filled = {name for state in states for name, value in state.items() if value is not None}
    columns = [column for column in _fields(model) if column in filled]
    return columns, [
        value if type(value := state[c]) in _AS_IT_IS else adapt(connection, model, c, value)
        for state in states
        for c in columns
    ]


def insert(connection: Any, rows: Sequence[Model]) -> None:
    """Rows of any models, in as few statements as fit."""
    for statement in _inserts(connection, rows):
        execute(connection, statement)


def insert_at_once(connection: Any, rows: Sequence[Model]) -> None:
    """On PostgreSQL, in one round trip, and so with no need of a transaction."""
    execute(connection, _chained(list(_inserts(connection, rows))))


def _inserts(connection: Any, rows: Sequence[Model]) -> Iterator[Statement]:
    for _, same in groupby(sorted(rows, key=lambda row: row._meta.db_table), type):
        model = type((group := list(same))[0])
        for chunk in _chunks(group, _PARAMS_PER_INSERT // len(_fields(model))):
            columns, params = _columns_and_params(connection, chunk)
            values = ", ".join([f"({marks(len(columns))})"] * len(chunk))
            sql = f"INSERT INTO {model._meta.db_table} ({', '.join(columns)}) VALUES {values}"
            yield Statement(sql, params)


def _chained(statements: Sequence[Statement]) -> Statement:
    """One statement that makes them all. Each can read those before it, from `step_0` on."""
    steps = ", ".join(f"step_{n} AS ({one.sql})" for n, one in enumerate(statements[:-1]))
    params = [param for one in statements for param in one.params]
    return Statement(f"{steps and f'WITH {steps} '}{statements[-1].sql}", params)


def _chunks(rows: list[Model], most: int) -> Iterator[list[Model]]:
    start = size = 0
    for end, row in enumerate(rows[:-1], start=1):
        size += sum(len(value) for value in vars(row).values() if type(value) is bytes)
        if end - start == most or size >= _BYTES_PER_INSERT:
            yield rows[start:end]
            start, size = end, 0
    yield rows[start:]


def insert_unless(connection: Any, obstacle: Statement, rows: Sequence[Model]) -> bool:
    """On PostgreSQL, in one round trip: insert all the rows, unless a query finds any."""
    gate = Statement(f"SELECT WHERE NOT EXISTS ({obstacle.sql})", obstacle.params)
    return _insert_if(connection, gate, rows)


def execute_and_insert(connection: Any, write: Statement, rows: Sequence[Model]) -> bool:
    """On PostgreSQL, in one round trip: insert the rows if `write` finds its one row."""
    return _insert_if(connection, Statement(f"{write.sql} RETURNING 1", write.params), rows)


def _insert_if(connection: Any, gate: Statement, rows: Sequence[Model]) -> bool:
    statements = [gate]
    for row in rows:
        columns, values = _columns_and_params(connection, [row])
        target = f"{row._meta.db_table} ({', '.join(columns)})"
        statements.append(
            Statement(f"INSERT INTO {target} SELECT {marks(len(columns))} FROM step_0", values)
        )
    return bool(execute(connection, _chained(statements)))


def update(
    connection: Any,
    model: type[Model],
    values: Mapping[str, Any],
    condition: str = "",
    /,
    **where: Any,
) -> Statement:
    """In `where`, None is IS NULL and a list is IN. A `Statement` as a value is an expression."""
    assignments, conditions = [], []
    params: list[Any] = []
    for column, value in values.items():
        if isinstance(value, Statement):
            assignments.append(f"{column} = {value.sql}")
            params += value.params
        elif value is None:
            assignments.append(f"{column} = NULL")
        else:
            assignments.append(f"{column} = %s")
            params.append(adapt(connection, model, column, value))
    for column, value in where.items():
        if isinstance(value, list):
            conditions.append(f"{column} IN ({marks(len(value))})")
            params += [adapt(connection, model, column, one) for one in value]
            continue
        conditions.append(f"{column} IS NULL" if value is None else f"{column} = %s")
        params += [] if value is None else [adapt(connection, model, column, value)]
    if condition:  # IS TRUE rules out its indexes, which stale statistics may favour over the id's.
        conditions.append(f"({condition}) IS TRUE")
    table = model._meta.db_table
    sql = f"UPDATE {table} SET {', '.join(assignments)} WHERE {' AND '.join(conditions)}"
    return Statement(sql, params)


def for_each(connection: Any, model: type[Model], column: str, values: Mapping[UUID, Any]) -> Any:
    """For `update()`: a value of its own for each row, by its id."""
    first, *rest = values.values()
    if all(value == first for value in rest):
        return first
    params = [
        adapt(connection, model, name, one)
        for pair in values.items()
        for name, one in zip(("id", column), pair, strict=True)
    ]
    return Statement(f"CASE id {'WHEN %s THEN %s ' * len(values)}END", params)


def execute_with_related(connection: Any, write: Statement, related: Statement, column: str) -> int:
    """On PostgreSQL, in one round trip. Count the rows that `write` finds.

    `related` reaches only rows whose `column` refers to one of those.
    """
    statements = [
        Statement(f"{write.sql} RETURNING id", write.params),
        Statement(f"{related.sql} AND {column} = ANY(ARRAY(TABLE step_0))", related.params),
        Statement("TABLE step_0"),
    ]
    return execute(connection, _chained(statements))
