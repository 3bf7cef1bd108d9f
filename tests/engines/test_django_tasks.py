"""django-tasks-db's worker. Its app is installed only in the processes that these tests start."""

import pytest
from django.conf import settings
from django.db import connection

from django_idemmail.models import Email
from tests.delivery.support import ALWAYS, Gate, kinds, statuses
from tests.engines.conftest import IMMEDIATE
from tests.support.mail import deliver
from tests.support.processes import output, wait_until

SETTINGS = {
    "INSTALLED_APPS": [*settings.INSTALLED_APPS, "django_tasks_db"],
    "TASKS": {"default": {"BACKEND": "django_tasks_db.DatabaseBackend"}, "immediate": IMMEDIATE},
}
CONSOLE = """
    from django.db import connections
    from django_tasks_db.models import DBTaskResult
    from tests.delivery.support import *
    from tests.engines.django_jobs import *
    with connections["default"].schema_editor() as editor:
        editor.create_model(DBTaskResult)
    tasks = DBTaskResult.objects
    while True:
        print(repr(eval(input())), flush=True)
"""


@pytest.fixture
def start_project(processes, configure):
    """Returns a function that evaluates code in a process that can enqueue."""

    def start(**idemmail):
        configure(**{"DELIVERY": "tasks"} | idemmail)
        console = processes.script(CONSOLE, **SETTINGS)

        def evaluate(code):
            print(code, file=console.stdin, flush=True)
            return console.stdout.readline().strip()

        assert evaluate("tasks.count()") == "0"
        return evaluate

    yield start
    processes.end_all()
    with connection.cursor() as cursor:
        cursor.execute("DROP TABLE IF EXISTS django_tasks_database_dbtaskresult")


@pytest.fixture
def start_worker(processes):
    command = ["db_worker", "--no-startup-delay", "--no-reload", "--interval=0.05", "-v0"]
    return lambda *options: processes.manage(*command, *options, **SETTINGS)


def test_queued_held_and_scheduled_mail_with_no_sweeper(smtp, start_project, start_worker):
    project = start_project()
    smtp.fail("CONNECT", "421 closing", times=ALWAYS)
    project("queued('One'), queued('Two')")
    start_worker()
    wait_until(lambda: statuses() == {"held": 2})
    smtp.recover()
    wait_until(lambda: statuses() == {"sent": 2})
    project("scheduled(1)")
    wait_until(lambda: statuses() == {"sent": 3})
    assert sorted(smtp.subjects) == ["One", "Receipt", "Two"]


def test_a_later_attempt_is_a_task_too(smtp, start_project, start_worker):
    project = start_project()
    smtp.fail("DOT", "451 later", times=4)
    project("queued()")
    output(start_worker("--batch"))
    email = Email.objects.get()
    later = "tasks.get(status='READY')"
    assert project(f"{later}.args_kwargs['args']") == repr([[str(email.pk)]])
    assert 0 <= float(project(f"{later}.run_after.timestamp()")) - email.due_at.timestamp() < 5

    Email.objects.update(due_at=email.created_at)
    project("tasks.update(status='READY', run_after=clock.now())")  # The first one again, too.
    output(start_worker("--batch"))
    assert (statuses(), len(smtp.received)) == ({"sent": 1}, 1)


def test_a_killed_worker_and_a_lost_task(smtp, start_project, start_worker, travel):
    project = start_project()
    smtp.fail("DOT", before=(gate := Gate()))
    project("queued('Cut short'), queued('Lost')")
    worker = start_worker()
    wait_until(lambda: gate.arrivals)
    worker.kill()
    worker.wait()
    gate.open()
    travel(5 * 60)
    deliver()
    assert statuses() == {"unknown": 1, "sent": 1}
    assert kinds(Email.objects.get(status="unknown")) == ["lapsed"]
    assert sorted(smtp.subjects) == ["Cut short", "Lost"]


def test_a_task_that_runs_again_does_not_repeat_its_mail(smtp, start_project, start_worker):
    project = start_project(DELIVERY="inline")
    for job in ("confirm_then_fail", "confirm_async", "confirm_through_a_child"):
        project(f"{job}.enqueue().id")
    for _ in range(2):
        assert project("tasks.update(status='READY')") == "3"
        output(start_worker("--batch"))
    assert len(smtp.received) == 3
    assert list(Email.objects.order_by("repeats").values_list("repeats", flat=True)) == [1, 3, 3]
