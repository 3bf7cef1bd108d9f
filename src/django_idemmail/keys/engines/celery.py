from typing import Any

from celery import signals

from django_idemmail.keys.running_task import finished, started


def watch() -> None:
    signals.task_prerun.connect(_started)
    signals.task_postrun.connect(_finished)


def _started(task_id: str, task: Any, **kwargs: Any) -> None:
    started(str(task_id), eager=task.request.is_eager)


def _finished(task_id: str, **kwargs: Any) -> None:
    finished(str(task_id))
