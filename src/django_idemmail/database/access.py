import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from operator import attrgetter, methodcaller
from typing import Any, Self, TypeVar

from django import db
from django.db import connections, router, transaction
from django.db.models import Model, QuerySet

from django_idemmail.database import companion, psycopg3, statements
from django_idemmail.database.statements import Statement
from django_idemmail.models import Email

STORE_ERRORS = (db.Error,)
_MYSQL_DEADLOCK = 1213
_ROWS_PER_INSERT = 25  # Keeps a statement within SQLite's 999 parameters.

T = TypeVar("T")
M = TypeVar("M", bound=Model)


class Database:
    """This thread's connection to the database that holds keys and history."""

    def __init__(self, alias: str | None = None) -> None:
        # Reads go to the primary too: a lagging replica would miss a claim.
        self.alias = alias or router.db_for_write(Email)
        self.connection = connections[self.alias]

    @property
    def in_transaction(self) -> bool:
        """Whether the caller has one open. The one around a test case does not count."""
        connection = self.connection
        if connection.in_atomic_block:
            return not all(block._from_testcase for block in connection.atomic_blocks)  # type: ignore[attr-defined]
        if connection.connection is None:
            return not connection.settings_dict["AUTOCOMMIT"]
        return not connection.autocommit

    def outside_transaction(self) -> Self:
        """A connection whose writes outlive the caller's rollback, where there can be one."""
        blocks = self.connection.atomic_blocks
        in_test_case = bool(blocks) and blocks[0]._from_testcase  # type: ignore[attr-defined]
        if not self.in_transaction or in_test_case or self.connection.vendor == "sqlite":
            return self
        return type(self)(companion.alias_for(self.connection))

    def after_commit(self, callback: Callable[[], object]) -> None:
        """Under manual transaction management there is no hook, and `callback` is dropped."""
        if not self.in_transaction:
            callback()
        elif self.connection.in_atomic_block:
            transaction.on_commit(callback, using=self.alias, robust=True)

    def atomic(self) -> AbstractContextManager[Any]:
        return transaction.atomic(using=self.alias)

    def roll_back(self) -> None:
        """Undo the innermost `atomic()` when it ends."""
        transaction.set_rollback(True, using=self.alias)

    def rows(self, model: type[M]) -> QuerySet[M]:
        return model._default_manager.using(self.alias)

    def guarded(self, work: Callable[[], T], *, patience: float = 0) -> T:
        """Run `work`, which must be safe to repeat, without harm to the caller's transaction.

        Outside one, a dropped connection gets a second try, and more for `patience` seconds.
        """
        if self.connection.in_atomic_block or self.in_transaction:
            self.connection.validate_no_broken_transaction()
            self._take_write_lock()
            with self.atomic():
                return work()
        deadline = time.monotonic() + patience
        failures = 0
        while True:
            used = None
            try:
                self.connection.ensure_connection()
                used = self.connection.connection
                return work()
            except (db.OperationalError, db.InterfaceError) as error:
                # A failed atomic() has opened a new connection by now.
                gone = self._drop_if_unusable() or self.connection.connection is not used
                dropped = gone and used is not None and not failures
                deadlocked = error.args[:1] == (_MYSQL_DEADLOCK,) and failures < 10
                if not (dropped or deadlocked or time.monotonic() < deadline):
                    raise
                time.sleep(min(0.02 * failures**2, 1))
                failures += 1

    def _take_write_lock(self) -> None:
        # SQLite fails a transaction that reads and then writes beside another writer. And with
        # autocommit off, only a write begins one: a savepoint that came first would commit itself.
        if self.connection.vendor == "sqlite":
            self.execute(Statement(f"DELETE FROM {Email._meta.db_table} WHERE 0", []))

    def _drop_if_unusable(self) -> bool:
        if self.connection.connection is None or self.connection.is_usable():
            return self.connection.connection is None
        with suppress(*STORE_ERRORS):
            self.connection.close()
        return True

    def adapt(self, model: type[Model], column: str, value: Any) -> Any:
        return statements.adapt(self.connection, model, column, value)

    def execute(self, statement: Statement) -> int:
        return self._run(statement, attrgetter("rowcount"))

    def fetch(self, statement: Statement) -> list[tuple[Any, ...]]:
        return list(self._run(statement, methodcaller("fetchall")))

    def _run(self, statement: Statement, read: Callable[[Any], T]) -> T:
        if self.connection.Database.__name__ == "psycopg":  # type: ignore[attr-defined]
            return read(psycopg3.execute(self.connection, statement))
        with self.connection.cursor() as cursor:
            cursor.execute(*statement)
            return read(cursor)

    def updating(self, model: type[Model], values: Mapping[str, Any], /, **where: Any) -> Statement:
        return statements.update(self.connection, model, values, where)

    def update(self, model: type[Model], values: Mapping[str, Any], /, **where: Any) -> int:
        return self.execute(self.updating(model, values, **where))

    def insert(self, rows: Sequence[Model], *, ignore_taken: bool = False) -> int:
        """Insert rows of one model, and count those that went in."""
        return sum(
            self.execute(
                statements.insert(
                    self.connection,
                    rows[start : start + _ROWS_PER_INSERT],
                    ignore_taken=ignore_taken,
                )
            )
            for start in range(0, len(rows), _ROWS_PER_INSERT)
        )

    def execute_together(self, first: Statement, second: Statement) -> None:
        """Commit two independent writes as one."""
        if self.connection.vendor == "postgresql":  # One round trip instead of four.
            sql = f"WITH second AS ({second.sql}) {first.sql}"
            self.execute(Statement(sql, [*second.params, *first.params]))
            return
        with self.atomic():
            self.execute(first)
            self.execute(second)

    def insert_unless_taken(self, unique: Sequence[Model], *dependent: Sequence[Model]) -> bool:
        """Insert all the rows or, if one of `unique` exists already, none."""
        groups = [rows for rows in dependent if rows]
        if self.connection.vendor == "postgresql" and [len(unique), *map(len, groups)] == [1, 1]:
            gate = statements.insert(self.connection, unique, ignore_taken=True)
            row = statements.insert(self.connection, groups[0], source="won")
            sql = f"WITH won AS ({gate.sql} RETURNING 1) {row.sql}"
            return bool(self.execute(Statement(sql, [*gate.params, *row.params])))
        with self.atomic():
            if self.insert(unique, ignore_taken=True) < len(unique):
                self.roll_back()
                return False
            for rows in groups:
                self.insert(rows)
            return True
