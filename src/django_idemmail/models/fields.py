"""Columns and indexes that the models share."""

import re
import secrets
import time
from collections.abc import Callable
from datetime import UTC, datetime
from functools import cache
from typing import Any, TypeVar
from uuid import UUID

from django.conf import settings
from django.db import models

M = TypeVar("M", bound=models.Model)

_UNSTORABLE = re.compile("[\0\ud800-\udfff]")


def storable(text: str) -> str:
    """Text for a column: databases refuse NUL and lone surrogates, though mail may hold them."""
    return _UNSTORABLE.sub("\N{REPLACEMENT CHARACTER}", text)


def new_id() -> UUID:
    """A version 7 UUID: ordered by time, so that indexes grow at one end."""
    millis, nanos = divmod(time.time_ns(), 1_000_000)
    fraction = nanos * 4096 // 1_000_000
    return UUID(int=millis << 80 | 7 << 76 | fraction << 64 | 2 << 62 | secrets.randbits(62))


def new_row(model: type[M], **values: Any) -> M:
    """Like `model(**values)`, with `_id` names. Django takes positional values much faster."""
    fixed, computed = _defaults(model)
    row = fixed | values
    row.update((name, default()) for name, default in computed if name not in values)
    return model(*row.values())  # An unknown name makes one too many, which raises.


@cache
def _defaults(model: Any) -> tuple[dict[str, Any], list[tuple[str, Callable[[], Any]]]]:
    fields = model._meta.concrete_fields
    computed = [
        (one.attname, one.default) for one in fields if one.has_default() and callable(one.default)
    ]
    return {one.attname: one.get_default() for one in fields}, computed


def reference(to: str, **options: Any) -> Any:
    """A foreign key with no constraint, whose check would lock the other row, and no index."""
    options.setdefault("on_delete", models.DO_NOTHING)
    return models.ForeignKey(to, db_constraint=False, db_index=False, **options)


class DeadlineField(models.DateTimeField):
    """Stored in UTC even without USE_TZ: local time repeats an hour, and locks would misfire."""

    def get_db_prep_value(self, value: Any, connection: Any, prepared: bool = False) -> Any:
        if settings.USE_TZ or not isinstance(value, datetime):
            return super().get_db_prep_value(value, connection, prepared)
        value = value.astimezone(UTC)
        if connection.features.supports_timezones:
            return value
        return connection.ops.adapt_datetimefield_value(value.replace(tzinfo=None))

    def from_db_value(self, value: Any, expression: Any, connection: Any) -> Any:
        if settings.USE_TZ or value is None or connection.features.supports_timezones:
            return value
        return datetime.fromtimestamp(value.replace(tzinfo=UTC).timestamp())


class SparseIndex(models.Index):
    """Leaves out rows whose first column is NULL, where the database can, to keep writes cheap."""

    sparse_column = 0

    def create_sql(self, model: Any, schema_editor: Any, using: str = "", **kwargs: Any) -> Any:
        condition = None
        if schema_editor.connection.features.supports_partial_indexes:
            condition = models.Q(**{f"{self.fields[self.sparse_column]}__isnull": False})
        index = models.Index(fields=self.fields, name=self.name, condition=condition)
        return index.create_sql(model, schema_editor, using, **kwargs)


class FilledIndex(models.Index):
    """On PostgreSQL it leaves out rows whose first column is empty."""

    def create_sql(self, model: Any, schema_editor: Any, using: str = "", **kwargs: Any) -> Any:
        in_postgresql = schema_editor.connection.vendor == "postgresql"
        condition = ~models.Q(**{self.fields[0]: ""}) if in_postgresql else None
        index = models.Index(fields=self.fields, name=self.name, condition=condition)
        return index.create_sql(model, schema_editor, using, **kwargs)


class TextIndex(FilledIndex):
    """Finds equal text of any length: by a hash on PostgreSQL, and by its start on MySQL."""

    def create_sql(self, model: Any, schema_editor: Any, using: str = "", **kwargs: Any) -> Any:
        vendor = schema_editor.connection.vendor
        using = " USING hash" if vendor == "postgresql" else using
        statement = super().create_sql(model, schema_editor, using, **kwargs)
        return f"{str(statement).removesuffix(')')}(100))" if vendor == "mysql" else statement


class QueueIndex(SparseIndex):
    """The same by its last column."""

    sparse_column = -1
