"""The background task that the calling code runs in."""

import sys


def current_task_id() -> str | None:
    if (celery := sys.modules.get("celery")) is None:
        return None
    # `current_task` has no id inside chunks(), map() and direct calls.
    task = celery.current_app.current_worker_task
    return task.request.id if task else None
