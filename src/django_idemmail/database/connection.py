"""The caller's own connection, and the second one for records that outlive its transaction."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import partial
from typing import Any, TypeVar

from django.db import Error, OperationalError, connections, router, transaction
from django.db.models import Model, QuerySet
from django.utils.functional import cached_property

from django_idemmail import private
from django_idemmail.database import (
    backlog,
    errors,
    isolation,
    pools,
    recorder,
    schemas,
    sqlite,
    tenants,
    transactions,
)
from django_idemmail.exceptions import is_interruption
from django_idemmail.models import Email

logger = logging.getLogger("django_idemmail")

T = TypeVar("T")
M = TypeVar("M", bound=Model)


class Database:
    """Runs work on the caller's connection, and leaves that as it was found."""

    def __init__(self, alias: str | None = None) -> None:
        # Reads go to the primary too: a lagging replica would miss a claim.
        self.alias = alias or router.db_for_write(Email)
        self._unreachable: tuple[float, OperationalError] | None = None
        self._was_locked = self._was_unreadable = False

    @property
    def connection(self) -> Any:
        """That of whichever thread does the work."""
        return connections[self.alias]

    @property
    def in_transaction(self) -> bool:
        """Whether the caller has one open. The one around a test case does not count."""
        return transactions.is_open(self.connection)

    @property
    def isolation(self) -> str:
        """The level of the project's transactions, in lower case."""
        return isolation.of_transactions(self.connection)

    @property
    def _is_shared(self) -> bool:
        """False if no other connection could see, or should outlive, what this one writes."""
        connection = self.connection
        in_memory = connection.vendor == "sqlite" and connection.is_in_memory_db()
        return not (in_memory or any(private.atomic_blocks(connection)))

    def outside_transaction(self) -> "Database":
        """Where writes outlive the caller's rollback."""
        return SecondConnection(self) if self.in_transaction and self._is_shared else self

    def rows(self, model: type[M]) -> QuerySet[M]:
        return model._default_manager.using(self.alias)

    def atomic(self, *, savepoint: bool = True) -> AbstractContextManager[Any]:
        return isolation.atomic(self.connection, savepoint=savepoint)

    def on_commit(self, callback: Callable[[], object]) -> None:
        """For work that is inside an `atomic()` of ours."""
        transaction.on_commit(callback, using=self.alias)

    def after_commit(self, callback: Callable[[], object]) -> None:
        """Under manual transaction management there is no hook, and `callback` is dropped."""
        if not self.in_transaction:
            callback()
        elif self.connection.in_atomic_block:
            as_now = tenants.using(self.connection, tenants.of(self.connection))
            transaction.on_commit(partial(_robustly, as_now(callback)), using=self.alias)

    def run(self, work: Callable[[], T], *, patience: float = 0) -> T:
        """Do `work`, which must be safe to repeat, with no harm to the caller's transaction.

        Outside one, a dropped connection gets a second try, and more for `patience` seconds.
        """
        result = self._run(work, writes=True, patience=patience)
        self._was_locked = False
        return result

    def read(self, work: Callable[[], T]) -> T:
        with sqlite.impatient(self.connection) if self._was_unreadable else nullcontext():
            result = self._run(work, writes=False)
        self._was_unreadable = False
        return result

    def read_even_if_stale(self, work: Callable[[], T]) -> T:
        """For what holds mail back, where an old answer is better than none."""
        return self.read(work)

    def run_eventually(self, work: Callable[[], object], *, patience: float = 0) -> None:
        """Now if the database allows it, or else as soon as it does."""
        try:
            with self.no_second_wait():
                self.run(work, patience=patience)
        except OperationalError as error:
            if not self._is_shared:
                raise
            logger.warning("A record of an email waits for the database: %s", error)
            backlog.add(recorder.Place.of(self.connection, ask=False), work)

    def no_second_wait(self) -> AbstractContextManager[None]:
        """For work that may fail or be left until later, once SQLite's lock has timed out."""
        return sqlite.impatient(self.connection) if self._was_locked else nullcontext()

    def _run(self, work: Callable[[], T], *, writes: bool, patience: float = 0) -> T:
        connection = self.connection
        if connection.in_atomic_block or transactions.is_open(connection):
            transactions.check_not_broken(connection)
            try:
                if writes:
                    sqlite.take_write_lock(connection)
                with self.atomic():
                    return work()
            except OperationalError as error:
                errors.raise_if_locked(error)
                raise
        # A pooled connection goes back at once, so that none waits on a mail server.
        from_pool = pools.will_lend(connection)

        def at_the_usual_level() -> T:
            if not isolation.statements_are_strict(connection):
                return work()
            with self.atomic():
                return work()

        began = time.monotonic()
        try:
            if connection.connection is None and not patience:
                self._connect(connection)
            return errors.repeat(connection, at_the_usual_level, patience)
        except errors.Busy:
            # Beside a cursor that the caller has open, SQLite refuses a write without waiting.
            wait = sqlite.wait_in_wal_mode(connection)
            if wait and time.monotonic() < (deadline := began + max(wait, patience)):
                with suppress(errors.Busy):
                    place = recorder.Place.of(connection, ask=False)
                    return recorder.call_until(deadline, place, work, undoable=True)
            self._was_locked = True
            self._was_unreadable |= not writes and not sqlite.is_impatient(connection)
            raise
        finally:
            if from_pool:
                connection.close()

    def _connect(self, connection: Any) -> None:
        """A failure holds for as long as it took, so that one send waits for one timeout."""
        began = time.monotonic()
        if self._unreachable and began < self._unreachable[0]:
            errors.raise_if_locked(self._unreachable[1])
            raise OperationalError(*self._unreachable[1].args)
        try:
            connection.ensure_connection()
        except OperationalError as error:
            now = time.monotonic()
            self._unreachable = now + (now - began), error
            errors.raise_if_locked(error)
            raise

    @contextmanager
    def with_autocommit(self) -> Iterator[None]:
        """For our own commands, tasks and views, where the project has switched it off."""
        callers = self.connection
        if callers.in_atomic_block or not (self.in_transaction and self._is_shared):
            yield
            return
        own = connections[self.alias] = schemas.twin_in_autocommit(callers)
        try:
            yield
        finally:
            connections[self.alias] = callers
            with suppress(Error):
                own.close()

    def beyond_rollback(self, deliver: Callable[[], object]) -> None:
        """Inside `atomic()` it waits for the commit: a rollback would have mail sent again."""
        with self.with_autocommit():
            self.after_commit(deliver) if self._is_shared else deliver()

    @contextmanager
    def borrowed(self) -> Iterator[None]:
        """Close the connection afterwards, if the block had to open it."""
        connection = self.connection
        was_closed = connection.connection is None
        try:
            yield
        finally:
            if was_closed and not self.in_transaction:
                with suppress(Error):
                    connection.close()


def _robustly(hook: Callable[[], object]) -> None:
    """Django's `robust` would also swallow a task's time limit."""
    try:
        hook()
    except Exception as error:
        if is_interruption(error):
            raise
        logger.exception("Email could not be dealt with after a commit.")


class SecondConnection(Database):
    """Runs work on the recorder's thread. Raises `Busy` sooner than wait for that."""

    def __init__(self, caller: Database, like: Any = None) -> None:
        """It writes where the connection `like` would, which is the caller's unless given."""
        super().__init__(caller.alias)
        self.caller = caller
        self._callers_connection = like if like and like.alias == self.alias else caller.connection
        self._late = False

    @property
    def in_transaction(self) -> bool:
        return False

    @cached_property
    def _place(self) -> recorder.Place:
        connection = self._callers_connection
        return recorder.Place.of(connection, ask=connection is self.connection)

    def read_even_if_stale(self, work: Callable[[], T]) -> T:
        try:
            return self.read(work)
        except Error:
            if not self.caller.in_transaction or self.caller.isolation == isolation.STRICT:
                raise
        connection = self.caller.connection
        if connection.vendor != "sqlite" or sqlite.has_a_lock(connection):
            return self.caller.read(work)  # A writer who waits for that lock keeps others out.
        # A lock that we took would last as long as the transaction, and could fail it.
        deadline = time.monotonic() + (0 if self._was_unreadable else sqlite.wait(connection))
        self._was_unreadable = True
        result = recorder.call_until(deadline, self._place, work, undoable=False)
        self._was_unreadable = False
        return result

    def run_eventually(self, work: Callable[[], object], *, patience: float = 0) -> None:
        try:
            self.run(work, patience=patience)
        except OperationalError:
            backlog.add(self._place, work)
            if self.caller.in_transaction:
                self.caller.after_commit(partial(backlog.flush, after_commit=True))

    def _run(self, work: Callable[[], T], *, writes: bool, patience: float = 0) -> T:
        if writes and not self._place.may_write:
            raise errors.Busy("SQLite has one writer, and this thread's transaction is open.")
        if self._late:  # One wait for each caller, not for each step.
            raise errors.Busy(recorder.LATE)
        # Work that is worth patience is welcome late too, so needs no transaction to undo it.
        undoable = writes and not (patience and self._callers_connection.vendor != "sqlite")
        try:
            return recorder.call(self._place, work, undoable=undoable)
        except errors.Busy:
            self._late = True
            raise


class BesideThePool(SecondConnection):
    """For a thread that finds the pool empty: those who hold it may be waiting for this thread."""

    def _run(self, work: Callable[[], T], *, writes: bool, patience: float = 0) -> T:
        try:
            return super()._run(work, writes=writes, patience=patience)
        except errors.Busy:  # Or they are merely many, and its turn will come.
            return self.caller.run(work, patience=patience)
