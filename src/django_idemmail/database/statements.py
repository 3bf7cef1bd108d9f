"""SQL for the few statements that run for every email. Compiling them with the ORM each time
would cost more than running them; everything else uses the ORM."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import cache
from typing import Any, NamedTuple
from uuid import UUID

from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models import Model


class Statement(NamedTuple):
    sql: str
    params: Sequence[Any]


@cache
def _fields(model: type[Model]) -> dict[str, Any]:
    return {field.attname: field for field in model._meta.concrete_fields if not field.auto_created}


def adapt(connection: BaseDatabaseWrapper, model: type[Model], column: str, value: Any) -> Any:
    kind = type(value)
    if value is None or kind is str or kind is int or kind is bytes:
        return value
    # What every email is made of, and PostgreSQL's drivers take as it is.
    if connection.vendor == "postgresql" and (kind is UUID or (kind is datetime and value.tzinfo)):
        return value
    return _fields(model)[column].get_db_prep_save(value, connection)


def placeholders(count: int) -> str:
    return ", ".join(["%s"] * count)


def insert(
    connection: BaseDatabaseWrapper,
    rows: Sequence[Model],
    *,
    ignore_taken: bool = False,
    source: str = "",
) -> Statement:
    """Insert rows of one model; with `source`, one row, and only if that relation has one."""
    model = type(rows[0])
    states = [vars(row) for row in rows]
    filled = {name for state in states for name, value in state.items() if value is not None}
    columns = [column for column in _fields(model) if column in filled]
    params = [adapt(connection, model, name, state[name]) for state in states for name in columns]
    marks = placeholders(len(columns))
    values = (
        f"SELECT {marks} FROM {source}"
        if source
        else "VALUES " + ", ".join([f"({marks})"] * len(rows))
    )
    sql = f"INTO {model._meta.db_table} ({', '.join(columns)}) {values}"
    if not ignore_taken:
        return Statement(f"INSERT {sql}", params)
    if connection.vendor == "mysql":
        return Statement(f"INSERT IGNORE {sql}", params)
    return Statement(f"INSERT {sql} ON CONFLICT DO NOTHING", params)


def update(
    connection: BaseDatabaseWrapper,
    model: type[Model],
    values: Mapping[str, Any],
    where: Mapping[str, Any],
) -> Statement:
    """In `where`, a list means IN and None means IS NULL. A `Statement` value is an expression."""
    assignments = []
    params: list[Any] = []
    for column, value in values.items():
        if not isinstance(value, Statement):
            value = Statement("%s", [adapt(connection, model, column, value)])
        assignments.append(f"{column} = {value.sql}")
        params += value.params
    conditions = []
    for column, value in where.items():
        if value is None:
            conditions.append(f"{column} IS NULL")
            continue
        options = value if isinstance(value, list) else [value]
        condition = f"{column} IN ({placeholders(len(options))})"
        # IS TRUE rules out the column's index, which stale statistics may favour over the id's.
        only_a_check = "id" in where and column != "id"
        conditions.append(f"({condition}) IS TRUE" if only_a_check else condition)
        params += [adapt(connection, model, column, option) for option in options]
    table = model._meta.db_table
    return Statement(
        f"UPDATE {table} SET {', '.join(assignments)} WHERE {' AND '.join(conditions)}", params
    )
