"""Writes that could not be made when they were due. They are made before the process exits."""

import logging
import os
import threading
import time
from collections.abc import Callable
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

from django.db import connections, transaction

from django_idemmail.database import errors, isolation, recorder, sqlite
from django_idemmail.exceptions import is_interruption

logger = logging.getLogger("django_idemmail")

_WRITES_PER_COMMIT = 200
_RETRY_INTERVAL = 0.5
_TRIES_AT_EXIT = 20


class _Write(NamedTuple):
    place: recorder.Place
    work: Callable[[], object]


class _State:
    def __init__(self) -> None:
        self.writes: dict[object, _Write] = {}
        self.lock, self.flushing = threading.Lock(), threading.Lock()
        self.watched = False
        self.rest_until = 0.0


_state = _State()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_state.__init__)  # type: ignore[misc]


def add(place: recorder.Place, work: Callable[[], object]) -> None:
    with _state.lock:
        _state.writes[object()] = _Write(place, work)
        if not _state.watched:
            recorder.start()  # No thread may start once the interpreter is exiting.
            # Not a daemon, so that the process waits for it.
            threading.Thread(target=_watch, name="idemmail-backlog", daemon=False).start()
            _state.watched = True


def flush(*, after_commit: bool = False) -> None:
    """Write what can be written now. Raises only what interrupts it, and keeps the rest then."""
    if not _state.writes or not _state.flushing.acquire(timeout=2 * recorder.LONGEST_WAIT):
        return
    try:
        while ready := _ready():
            writes = list(ready.values())
            try:
                if own := _idle_connection_to(writes[0].place, after_commit):
                    with sqlite.impatient(own), isolation.atomic(own):
                        sqlite.take_write_lock(own)
                        _write_each(writes)
                elif time.monotonic() < _state.rest_until:
                    return
                else:
                    recorder.call(writes[0].place, partial(_write_each, writes), undoable=True)
            except Exception as error:
                if is_interruption(error):
                    raise
                if errors.may_pass(error):
                    _state.rest_until = time.monotonic() + _RETRY_INTERVAL / 2
                    return
                logger.exception("%d records of email could not be written.", len(writes))
            with _state.lock:
                for name in ready:
                    _state.writes.pop(name, None)
    finally:
        _state.flushing.release()


def _idle_connection_to(place: recorder.Place, after_commit: bool) -> Any:
    """This thread's, if it will do. The server may allow no second one while that stays open."""
    own = connections[place.caller.alias]
    # On SQLite the second one will do, unless this one has a cursor open, as a loop may.
    if own.vendor == "sqlite" and not after_commit:
        return None
    idle = own.connection is not None and own.get_autocommit()
    same = idle and any(recorder.Place.of(own, ask=ask) == place for ask in (False, True))
    return own if same else None


def _ready() -> dict[object, _Write]:
    """The oldest writes that can share a commit."""
    with _state.lock:
        allowed = (item for item in _state.writes.items() if item[1].place.may_write)
        oldest = list(islice(allowed, _WRITES_PER_COMMIT))
    return {name: write for name, write in oldest if write.place == oldest[0][1].place}


def _write_each(writes: list[_Write]) -> None:
    for place, work in writes:
        try:
            with transaction.atomic(using=place.caller.alias):
                work()
        except Exception as error:
            if errors.may_pass(error) or is_interruption(error):
                raise
            # It would fail every time, and must not take the others with it.
            logger.exception("A record of an email could not be written.")


def _watch() -> None:
    tries_left = _TRIES_AT_EXIT
    while True:
        time.sleep(_RETRY_INTERVAL)
        flush()
        # Other threads may go on sending after the main one has ended.
        others = [one for one in threading.enumerate() if one.is_alive() and not one.daemon]
        tries_left -= others == [threading.current_thread()]
        with _state.lock:
            if _state.writes and tries_left:
                continue
            lost, _state.writes, _state.watched = len(_state.writes), {}, False
        if lost:
            logger.error("%d records of email could not be written before the exit.", lost)
        return
