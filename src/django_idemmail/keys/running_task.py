"""The background task that the calling code runs in. `keys.engines` tells of each engine's."""

import logging
from collections.abc import Callable
from contextvars import ContextVar
from typing import NamedTuple
from uuid import UUID

from django_idemmail.contexts import DecoratingContext
from django_idemmail.exceptions import InvalidIdempotencyKey, is_interruption
from django_idemmail.keys.engines import rq

logger = logging.getLogger("django_idemmail")

Identify = Callable[[], str | None]
"""Gives an id that a retry shares, and a wanted repeat does not. It is called only for a send."""


class _Run(NamedTuple):
    name: object
    identify: Identify


# Outermost first. Unlike Celery's own stack, it follows a task into async code and back.
_running: ContextVar[tuple[_Run, ...]] = ContextVar("idemmail_running_tasks", default=())


class task_scope(DecoratingContext):
    """Give mail that is sent inside the keys of this task, so that its retry sends no repeat.

    Works as a context manager or a decorator. The id takes the place of any engine's own.
    """

    def __init__(self, id: str | int | UUID) -> None:
        if isinstance(id, bool) or not isinstance(id, str | int | UUID) or not str(id).strip():
            raise InvalidIdempotencyKey(
                f"task_scope() needs the task's id as text, an integer or a UUID, not {id!r}."
            )
        self.id = str(id)

    def __enter__(self) -> None:
        _running.set((*_running.get(), _Run(self, lambda: self.id)))

    def __exit__(self, *exc_info: object) -> None:
        finished(self)


def current_task_id() -> str | None:
    identify = _current()
    try:
        return identify() if identify else None
    except Exception as error:  # A guess that cannot be made must not stop the mail.
        if is_interruption(error):
            raise
        logger.warning("This email gets no task key, as its engine did not answer: %r", error)
        return None


def started(name: str, *, eager: bool, identify: Identify | None = None) -> None:
    """`eager` means that it runs in the process that asked for it, and not in a worker."""
    identify = identify or (lambda: name)
    if eager:  # Inside another task, it gets a new id each time the outer one is retried.
        _running.set((*_running.get(), _Run(name, _current() or identify)))
    else:  # Afresh, in case the end of the worker's last run was never signalled.
        _running.set((_Run(name, identify),))


def finished(name: object) -> None:
    running = _running.get()
    if positions := [position for position, run in enumerate(running) if run.name == name]:
        _running.set(running[: positions[-1]])


def _current() -> Identify | None:
    running = _running.get()
    return running[-1].identify if running else rq.current_job()
