from typing import Any

from django_q import signals

from django_idemmail.keys.running_task import finished, started


def watch() -> None:
    # Older releases do not say when a task ends: `post_execute` comes in another process.
    if hasattr(signals, "post_execute_in_worker"):
        signals.pre_execute.connect(_started)
        signals.post_execute_in_worker.connect(_finished)


def _started(task: dict[str, Any], **kwargs: Any) -> None:
    started(f"django-q:{task['id']}", eager=bool(task.get("sync")))


def _finished(task: dict[str, Any], **kwargs: Any) -> None:
    finished(f"django-q:{task['id']}")
