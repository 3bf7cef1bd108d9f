"""Erasure table by table. Every model of this app is covered, and so is every column of text."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from django.apps import apps
from django.db import IntegrityError, models, reset_queries, router
from django.db.models import Model, QuerySet

from django_idemmail.database import Database, parts
from django_idemmail.message.mentions import Mentions
from django_idemmail.models import Contact, Email, IdempotencyKey, Report, Suppression

ABOUT_ONE_PERSON: dict[type[Model], str] = {
    Contact: "email",
    Report: "recipient",
    Suppression: "address",
}
"""A row is deleted if this column is the address. Any other row only loses the address."""

_TEXT = (models.CharField, models.TextField, models.JSONField)
_FROM_SETTINGS = ("service", "mailer")  # Mail is routed by these names.
_PAGE = 2000
_WHOLE_ROWS = 50  # Each may hold half a megabyte.


class Table:
    stored_column: str | None = None
    """Holds bytes, which have to be decoded before they can be searched."""

    def __init__(self, db: Database, mentions: Mentions, model: type[Model]) -> None:
        self.db, self.mentions, self.model = db, mentions, model
        self.columns = {
            field.attname: field
            for field in model._meta.concrete_fields
            if isinstance(field, _TEXT) and field.name not in _FROM_SETTINGS
        }

    def rows(self) -> QuerySet[Any]:
        return self.db.rows(self.model)

    def rows_with_address(self) -> Iterator[Any]:
        """It reads the whole table: no index finds an address inside a text."""
        stored: Any = models.Q(**{f"{self.stored_column or 'pk'}__isnull": not self.stored_column})
        rest = rows = self.rows().order_by("pk").values_list("pk", stored, *self.columns)
        may_be_in = self.mentions.may_be_in
        while page := list(rest[:_PAGE]):
            ids = [pk for pk, has_bytes, *texts in page if has_bytes or may_be_in(texts)]
            for start in range(0, len(ids), _WHOLE_ROWS):
                whole = self.rows().filter(pk__in=ids[start : start + _WHOLE_ROWS]).order_by("pk")
                yield from filter(self.found_in, whole)
            rest = rows.filter(pk__gt=page[-1][0])
            reset_queries()  # With DEBUG, Django keeps every query.

    def found_in(self, row: Any) -> list[str]:
        return list(self.changes(row))

    def changes(self, row: Any) -> dict[str, Any]:
        values = {name: self.without(row, name) for name in self.columns}
        return {name: value for name, value in values.items() if value != getattr(row, name)}

    def without(self, row: Any, column: str) -> Any:
        return self.mentions.without(getattr(row, column))

    def describe(self, row: Any) -> dict[str, Any]:
        shown = (field for field in self.model._meta.concrete_fields if field.editable)
        values = {field.attname: getattr(row, field.attname) for field in shown}
        return {"id": row.pk, "found_in": self.found_in(row), **values}

    def erase_all(self) -> int:
        return sum(self.erase_locked(row.pk) for row in self.rows_with_address())

    def erase_locked(self, pk: Any) -> bool:
        def work() -> bool:
            row = self.rows().select_for_update(of=self._own_table).filter(pk=pk).first()
            return row is not None and self.erase(row)

        with self.db.atomic():
            return self.db.run(work)  # Inside a transaction, it takes SQLite's write lock first.

    @property
    def _own_table(self) -> tuple[str, ...]:
        return ("self",) if self.db.connection.features.has_select_for_update_of else ()

    def erase(self, row: Any) -> bool:
        column = ABOUT_ONE_PERSON.get(self.model)
        if column and self.mentions.is_address(getattr(row, column)):
            row.delete()
            return True
        write = partial(self.update, row)
        try:
            with self.db.atomic():
                write(self.changes(row))
        except IntegrityError:  # A name must be unique, and an earlier erasure gave the same.
            write({k: f"{row.pk} {v}" for k, v in self.changes(row).items() if isinstance(v, str)})
        return True

    def update(self, row: Any, values: dict[str, Any]) -> None:
        for name, value in values.items():
            if isinstance(value, str) and name in self.columns:
                values[name] = value[: self.columns[name].max_length]
        self.db.rows(self.model).filter(pk=row.pk).update(**values)


class Keys(Table):
    """A kept response is changed, never removed: without it the key would be free."""

    stored_column = "response"

    def found_in(self, row: Any) -> list[str]:
        in_response = self.mentions.found_in(self._response(row))
        return super().found_in(row) + ["response"] * in_response

    def erase(self, row: Any) -> bool:
        response = self._response(row)
        if (redacted := self.mentions.without(response)) != response:
            parts.release(self.db, row.pk)
            # With no response, the API answers from the email's row, and a view answers 409.
            if row.email_id or b"\0" in response:
                redacted = b""
            if len(redacted) > parts.PIECE_SIZE:
                parts.store(self.db, {row.pk: [redacted]})
                redacted = parts.IN_PARTS
            self.update(row, {"response": redacted})
        return super().erase(row)

    def _response(self, row: Any) -> bytes:
        response = bytes(row.response or b"")
        return b"".join(parts.load(self.db, row.pk)) if response == parts.IN_PARTS else response


class AdminLog(Table):
    """Only its entries about this app's objects."""

    def __init__(self, mentions: Mentions) -> None:
        model = apps.get_model("admin", "LogEntry")
        super().__init__(Database(router.db_for_write(model)), mentions, model)

    def rows(self) -> QuerySet[Any]:
        return super().rows().filter(content_type__app_label=Email._meta.app_label)

    def without(self, row: Any, column: str) -> Any:
        if column == "object_repr" and row.content_type.model == IdempotencyKey._meta.model_name:
            return self.mentions.name_without(row.object_repr)
        return super().without(row, column)


def admin_log(mentions: Mentions) -> list[AdminLog]:
    return [AdminLog(mentions)] if apps.is_installed("django.contrib.admin") else []


def other_tables(db: Database, mentions: Mentions) -> list[Table]:
    """All but the emails'."""
    tables = [
        (Keys if model is IdempotencyKey else Table)(db, mentions, model)
        for model in Email._meta.app_config.get_models()
        if not issubclass(model, Email)
    ]
    return [*(table for table in tables if table.columns), *admin_log(mentions)]
