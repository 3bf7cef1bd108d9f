"""One module for each task engine, which says when a task starts and ends."""

import sys
from importlib import import_module
from importlib.util import find_spec

from django.apps import apps


def watch_engines() -> None:
    """RQ is not here, as it is asked at each send."""
    in_use = {
        "celery": find_spec("celery"),
        "django_tasks": True,
        "django_q": apps.is_installed("django_q"),
        "dramatiq": "dramatiq" in sys.modules,  # As it is in any of its workers.
        "huey": "huey.contrib.djhuey" in sys.modules,  # Importing this would make an instance.
        "procrastinate": apps.is_installed("procrastinate.contrib.django"),
    }
    for engine in filter(in_use.get, in_use):
        import_module(f"{__name__}.{engine}").watch()
