"""One thread for each process owns the second connection, and waits on no caller.

A caller hands it work and waits a second at most. Work that is late is rolled back, so its
caller knows that nothing was written. What must be written all the same goes to the backlog.
"""

import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from queue import Empty, SimpleQueue
from typing import Any, Self, TypeVar

from django.db import Error, connections

from django_idemmail.conf import config
from django_idemmail.database import isolation, schemas, sqlite
from django_idemmail.database.errors import AnswerLost, Busy, may_pass, repeat

T = TypeVar("T")

LONGEST_WAIT = 1
LATE = "No second database connection was free within a second."
_IDLE_LIMIT = 1.5


@dataclass(frozen=True, repr=False)  # No repr: settings hold a password.
class Place:
    """Where a caller's own rows would land."""

    caller: Any = field(compare=False)
    settings: dict[str, Any]
    search_path: str | None

    @classmethod
    def of(cls, caller: Any, *, ask: bool) -> Self:
        # A connection that cannot be asked may still say what django-tenants has chosen.
        tenant = getattr(caller, "schema_name", None)
        schema = tenant and f'"{tenant}", public'
        if ask and caller.connection is not None:
            with suppress(Error):
                schema = schemas.of(caller)
        settings = {**caller.settings_dict, "AUTOCOMMIT": True}
        settings.pop("SCHEMA", None)  # Where django-tenants notes the tenant of the moment.
        # Not from the pool: each caller would hold one connection while it waits for another.
        unwanted = ("pool", "isolation_level", "transaction_mode")
        settings["OPTIONS"] = {k: v for k, v in settings["OPTIONS"].items() if k not in unwanted}
        if caller.vendor == "sqlite":
            settings["OPTIONS"]["timeout"] = sqlite.BRIEF_WAIT
        elif caller.vendor == "mysql" and schema:
            settings["NAME"], schema = schema, None
        return cls(caller, settings, schema)

    @property
    def may_write(self) -> bool:
        """On SQLite, a write beside the caller's open transaction would break that."""
        caller = self.caller
        if caller.vendor != "sqlite":
            return True
        with suppress(caller.Database.Error):  # Its own thread may close it just now.
            # With autocommit off, only a write begins a transaction.
            if (driver := caller.connection) and not caller.autocommit and driver.in_transaction:
                return False
        return not caller.in_atomic_block


class _Call:
    def __init__(self, place: Place | None, work: Callable[[], Any], undoable: bool) -> None:
        self.place, self.work, self.undoable = place, work, undoable
        self.result: Any = None
        self.error: BaseException | None = None
        self.done = threading.Event()
        self.active_at = time.monotonic()
        self._fate = threading.Lock()
        self.committing = False

    def give_up(self) -> bool:
        """False if the commit has begun."""
        return self._fate.acquire(blocking=False)

    def commit(self) -> None:
        self.committing = self.committing or self._fate.acquire(blocking=False)
        self.check()

    def check(self) -> None:
        if self._fate.locked() and not self.committing:
            raise Busy(LATE)


class _Recorder:
    def __init__(self) -> None:
        self.calls: SimpleQueue[_Call] = SimpleQueue()
        self.current: _Call | None = None
        self.connection: Any = None
        self._settings: dict[str, Any] = {}
        self._default_path: str | None = None
        self._started = False
        self.lock = threading.Lock()
        self.replaced: _Recorder | None = None
        """The one before it, whose connection hung."""
        self.retired = False

    @property
    def silent_for(self) -> float:
        return time.monotonic() - current.active_at if (current := self.current) else 0

    def start(self) -> None:
        with self.lock:
            if not self._started:
                threading.Thread(target=self._serve, name="idemmail-recorder", daemon=True).start()
                self._started = True

    def _serve(self) -> None:
        while not self.retired:
            try:
                call = self.calls.get(timeout=_IDLE_LIMIT if self.connection else None)
            except Empty:
                self.disconnect()
                continue
            self.current = call
            try:
                call.check()
                call.active_at = time.monotonic()
                call.result = self._perform(call, call.place) if call.place else call.work()
            except BaseException as error:
                call.error = error
            self.current = None
            call.done.set()
            del call  # It may hold a message.
        self.disconnect()

    def disconnect(self) -> None:
        connection, self.connection = self.connection, None
        if connection:
            with suppress(Error):
                connection.close()

    def _perform(self, call: _Call, place: Place) -> Any:
        alias = place.caller.alias
        if not self.connection or self._settings != place.settings:
            self.disconnect()
            self.connection = type(place.caller)(dict(place.settings), alias)
            self._settings, self._default_path = place.settings, None
        connection = connections[alias] = self.connection

        def in_callers_schema(execute: Any, sql: str, *rest: Any) -> Any:
            call.check()
            # Before each statement, since a tenant backend sets the path for each new cursor.
            if connection.in_atomic_block and place.search_path not in (None, self._default_path):
                with connection.wrap_database_errors:
                    set_path = "SELECT set_config('search_path', %s, true)"
                    connection.connection.cursor().execute(set_path, [place.search_path])
            result = execute(sql, *rest)
            call.active_at = time.monotonic()
            return result

        def work() -> Any:
            if place.search_path and self._default_path is None:
                self._default_path = schemas.of(connection)
            usual = not isolation.statements_are_strict(connection)
            if usual and not call.undoable and place.search_path in (None, self._default_path):
                return call.work()
            with isolation.atomic(connection):
                sqlite.take_write_lock(connection)
                result = call.work()
                call.commit()
                return result

        with connection.execute_wrapper(in_callers_schema):
            return repeat(connection, work)


def start() -> None:
    _recorder.start()


def call(place: Place | None, work: Callable[[], T], *, undoable: bool) -> T:
    """Have `work` done on the second connection. A long write may go on while it gets further."""
    if _recorder.silent_for > config().timeout:
        _replace_recorder()
    if _recorder.silent_for > LONGEST_WAIT:
        raise Busy(LATE)
    start()
    _recorder.calls.put(call := _Call(place, work, undoable))
    try:
        while (left := call.active_at + LONGEST_WAIT - time.monotonic()) > 0:
            if call.done.wait(left):
                break
    finally:
        late = not call.done.is_set() and call.give_up()
    if late:
        raise Busy(LATE)
    if not call.done.wait(config().timeout):
        raise AnswerLost("The database has not confirmed a commit.")
    if call.error and may_pass(call.error) and not call.committing:
        raise Busy(*call.error.args) from call.error
    if call.error:
        raise call.error
    return call.result


def call_until(deadline: float, place: Place, work: Callable[[], T], *, undoable: bool) -> T:
    """Wait for SQLite's lock in short turns, so that other callers get theirs."""
    while time.monotonic() < deadline:
        with suppress(Busy):
            return call(place, work, undoable=undoable)
        time.sleep(0.01)
    return call(place, work, undoable=undoable)


_recorder = _Recorder()
_inherited: list[_Recorder] = []


def _replace_recorder() -> None:
    """After a failover, a connection may hang until TCP gives up. Only one is left to do so."""
    global _recorder
    with (hung := _recorder).lock:
        if not (hung.retired or (hung.replaced and hung.replaced.current)):
            hung.retired, hung.replaced, _recorder = True, None, _Recorder()
            _recorder.replaced = hung


def _before_fork() -> None:
    if _recorder.connection:
        with suppress(Error):
            call(None, _recorder.disconnect, undoable=False)


def _after_fork() -> None:
    global _recorder
    _inherited.append(_recorder)  # Collecting a connection that was in use could end its session.
    _recorder = _Recorder()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_after_fork)
