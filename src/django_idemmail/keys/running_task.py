"""The background task that the calling code runs in, as its engine's signals tell."""

from contextvars import ContextVar
from importlib import import_module
from importlib.util import find_spec
from typing import Any

# Outermost first. Unlike Celery's own stack, it follows a task into async code and back.
_running: ContextVar[tuple[str, ...]] = ContextVar("idemmail_running_tasks", default=())


def current_task_id() -> str | None:
    # A task that runs eagerly inside another gets a new id each time the outer one is retried.
    return next(iter(_running.get()), None)


def watch_engines() -> None:
    if find_spec("celery"):
        signals = import_module("celery.signals")
        signals.task_prerun.connect(_celery_task_started)
        signals.task_postrun.connect(_celery_task_finished)
    for package in filter(find_spec, ("django.tasks", "django_tasks")):
        signals = import_module(f"{package}.signals")
        signals.task_started.connect(_django_task_started)
        signals.task_finished.connect(_django_task_finished)


def _started(task_id: str, *, eager: bool) -> None:
    # A worker's run starts afresh, in case the end of its last one was never signalled.
    _running.set((*_running.get(), task_id) if eager else (task_id,))


def _finished(task_id: str) -> None:
    running = _running.get()
    if task_id in running:
        _running.set(running[: len(running) - 1 - running[::-1].index(task_id)])


def _celery_task_started(task_id: str, task: Any, **kwargs: Any) -> None:
    _started(str(task_id), eager=task.request.is_eager)


def _celery_task_finished(task_id: str, **kwargs: Any) -> None:
    _finished(str(task_id))


def _django_task_started(task_result: Any, **kwargs: Any) -> None:
    lineage = type(task_result.task.get_backend()).__mro__
    _started(str(task_result.id), eager=any(cls.__name__ == "ImmediateBackend" for cls in lineage))


def _django_task_finished(task_result: Any, **kwargs: Any) -> None:
    _finished(str(task_result.id))
