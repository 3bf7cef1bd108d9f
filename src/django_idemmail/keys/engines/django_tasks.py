from importlib import import_module
from importlib.util import find_spec
from typing import Any

from django_idemmail.keys.running_task import finished, started


def watch() -> None:
    for package in filter(find_spec, ("django.tasks", "django_tasks")):
        signals = import_module(f"{package}.signals")
        signals.task_started.connect(_started)
        signals.task_finished.connect(_finished)


def _started(task_result: Any, **kwargs: Any) -> None:
    lineage = type(task_result.task.get_backend()).__mro__
    started(str(task_result.id), eager=any(cls.__name__ == "ImmediateBackend" for cls in lineage))


def _finished(task_result: Any, **kwargs: Any) -> None:
    finished(str(task_result.id))
