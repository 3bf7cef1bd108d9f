import math
from importlib import import_module

import django

from django_idemmail import clock
from django_idemmail.delivery import handoff

LONGEST_DELAY = math.inf
task = import_module("django.tasks" if django.VERSION >= (6, 0) else "django_tasks").task


@task
def deliver(ids: list[str]) -> None:
    handoff.run(ids)


def enqueue(ids: list[str], delay: float) -> None:
    if not delay:
        deliver.enqueue(ids)
    elif deliver.get_backend().supports_defer:
        deliver.using(run_after=clock.after(delay)).enqueue(ids)
