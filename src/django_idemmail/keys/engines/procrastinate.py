from inspect import signature
from typing import Any

from django.core import checks
from procrastinate import App
from procrastinate.contrib.django import procrastinate_app
from procrastinate.worker import Worker

from django_idemmail.keys.running_task import finished, started

_DEFERRED_AT = "SELECT min(at) AS at FROM procrastinate_events WHERE job_id = %(job_id)s"


def watch() -> None:
    if "worker_middleware" not in signature(Worker).parameters:  # An older release.
        return
    if isinstance(procrastinate_app.current_app, App):
        _add_middleware()
    else:
        # It comes later in INSTALLED_APPS. Django has no hook for when all apps are ready,
        # but the worker's command runs the checks.
        checks.register(_add_middleware)


def _add_middleware(**kwargs: Any) -> list[checks.CheckMessage]:
    defaults = procrastinate_app.current_app.worker_defaults
    if task_keys not in (others := defaults.get("worker_middleware") or []):
        defaults["worker_middleware"] = [task_keys, *others]
    return []


async def task_keys(call_next: Any, context: Any, worker: Any) -> Any:
    """A worker's middleware, which wraps both sync and async tasks."""
    job_id, failure = context.job.id, None
    try:  # Ids are a sequence, and recur after a reset. It is asked now, as a send cannot await.
        row = await context.app.connector.execute_query_one_async(_DEFERRED_AT, job_id=job_id)
    except Exception as error:  # It concerns only a task that sends mail.
        failure = error

    def identify() -> str | None:
        if failure:
            raise failure
        return f"procrastinate:{job_id}:{row['at'].timestamp()}" if row["at"] else None

    started(name := f"procrastinate:{job_id}", eager=False, identify=identify)
    try:
        return await call_next()
    finally:
        finished(name)
