"""In each engine's real worker, a retry sends nothing again, and a wanted repeat does."""

import time

import pytest
from django.db import connection

from django_idemmail.models import Email, Event

pytestmark = pytest.mark.engines

JOBS = "tests.engines.others.jobs"


def stall_once(smtp, subject):
    smtp.fail("RCPT", matching=subject.lower(), before=lambda: time.sleep(3))


def assert_stopped_by(exception):
    assert Event.objects.filter(kind="blocked", detail__startswith=exception).exists()


def test_rq(project, redis):
    project.run(f"""
        from redis import Redis
        from rq import Queue, Repeat, Retry, Worker
        from rq.results import Result
        from tests.engines.others import jobs
        queue = Queue(connection=Redis.from_url("{redis.url}"))
        queue.enqueue(jobs.flaky, "Retried", retry=Retry(1))
        queue.enqueue(jobs.flaky, "Repeated", retry=Retry(9), repeat=Repeat(1))
        queue.enqueue(jobs.flaky, "Reused", retry=Retry(1), job_id="daily")
        queue.enqueue(jobs.flaky, "Requeued", job_id="failed")
        queue.enqueue(jobs.steady, "Again", job_id="finished")
        hourly = queue.enqueue(jobs.steady, "Hourly", meta=dict(interval=3600))
        Worker([queue], connection=queue.connection).work(burst=True)

        queue.enqueue(jobs.flaky, "Reused", retry=Retry(1), job_id="daily")
        queue.failed_job_registry.requeue("failed")
        queue.enqueue_job(queue.fetch_job("finished"))
        Result.delete_all(hourly)
        queue.enqueue_job(hourly)  # As rq-scheduler does.
        Worker([queue], connection=queue.connection).work(burst=True)
    """)
    mail = project.mail_after(Retried=2, Requeued=2, Repeated=4, Reused=4, Again=2, Hourly=2)
    once, twice = ["Retried", "Requeued"], ["Repeated", "Reused", "Again", "Hourly"]
    assert mail == dict.fromkeys(once, 1) | dict.fromkeys(twice, 2)


def test_django_rq_and_its_time_limit(project, redis, smtp):
    project.install("django_rq", RQ_QUEUES={"default": {"URL": redis.url}})
    stall_once(smtp, "Slow")
    project.run("""
        import django_rq, rq
        from tests.engines.others import jobs
        django_rq.enqueue(jobs.flaky, "Retried", retry=rq.Retry(1))
        django_rq.enqueue(jobs.steady, "Slow", retry=rq.Retry(3), job_timeout=2)
        call_command("rqworker", "--burst", "--verbosity=0")
    """)
    assert project.mail_after(Retried=2, Slow=1) == {"Retried": 1, "Slow": 1}
    assert_stopped_by("JobTimeoutException")


def test_huey_and_its_time_limit(project, redis, smtp):
    options = {"url": redis.url, "immediate": False, "name": "shop"}
    project.install("huey.contrib.djhuey", first=False, HUEY=options)
    stall_once(smtp, "Slow")
    project.start_script("""
        from tests.engines.others.huey_tasks import flaky, steady
        flaky("Retried")
        steady("Slow", retries=3, timeout=2)
        call_command("run_huey", "--quiet", "--worker-type=process", "--max-delay=0.2")
    """)
    project.run("""
        from tests.engines.others.huey_tasks import djhuey, flaky
        from tests.engines.others.jobs import runs
        from tests.support.processes import wait_until
        for count in (2, 4):
            flaky("Reused", id="daily")
            wait_until(lambda: runs("Reused") == count)
        wait_until(lambda: runs("Slow") and "idemmail" not in str([*djhuey.HUEY.all_results()]))
    """)
    assert project.mail_after(Retried=2) == {"Retried": 1, "Reused": 2, "Slow": 1}
    assert_stopped_by("TaskTimeout")


def test_huey_in_immediate_mode_and_an_instance_of_the_projects_own(project):
    project.install("huey.contrib.djhuey", HUEY={"immediate": True})
    project.run("""
        from huey import MemoryHuey
        from django_idemmail.keys.engines.huey import watch
        from tests.engines.others import huey_tasks, jobs
        huey_tasks.flaky("Retried")
        huey_tasks.steady("Canceled")
        jobs.steady("Outside"), jobs.steady("Outside")
        watch(own := MemoryHuey(immediate=True))
        own.task(retries=1)(jobs.flaky)("Own")
    """)
    assert project.mail_after(Retried=2, Own=2) == {"Retried": 1, "Outside": 2, "Own": 1}


@pytest.mark.parametrize("through_django_dramatiq", [False, True])
def test_dramatiq(project, redis, through_django_dramatiq):
    project.settings["REDIS_URL"] = redis.url
    module, options = "tests.engines.others.dramatiq_tasks", ["--processes=1", "--threads=1"]
    if through_django_dramatiq:
        broker = {
            "BROKER": "dramatiq.brokers.redis.RedisBroker",
            "OPTIONS": {"url": redis.url},
            "MIDDLEWARE": ["dramatiq.middleware.Retries"],
        }
        project.install("django_dramatiq", first=False, DRAMATIQ_BROKER=broker)
        project.start(
            "-m", "dramatiq", "django_dramatiq.setup", module, *options
        )  # As `rundramatiq`.
    else:
        project.start("-m", "dramatiq", module, *options)
    project.run(f"""
        import time
        from {module} import dramatiq, flaky, flaky_async, steady
        flaky.send("Retried")
        flaky_async.send("Async")
        for _ in range(2):
            dramatiq.get_broker().enqueue(steady.message("Reused").copy(message_id="daily"))
            time.sleep(0.01)
    """)
    mail = project.mail_after(Retried=2, Async=2, Reused=2)
    assert mail == {"Retried": 1, "Async": 1, "Reused": 2}


def test_django_q(project):
    cluster = {"orm": "default", "workers": 1, "timeout": 2, "retry": 3, "poll": 0.1}
    project.install("django_q", first=False, Q_CLUSTER=cluster)
    project.manage("migrate", "django_q", "--verbosity=0")
    project.start("-m", "django", "qcluster")
    project.run(f"""
        from django_q.tasks import async_task
        from tests.engines.others import jobs
        async_task("{JOBS}.flaky", "Retried")
        for _ in range(2):
            async_task("{JOBS}.steady", "Twice")
        async_task("{JOBS}.steady", "Sync", sync=True)
        jobs.steady("Sync"), jobs.steady("Sync")
    """)
    assert project.mail_after(Retried=2, Twice=2) == {"Retried": 1, "Twice": 2, "Sync": 3}


@pytest.mark.parametrize("first", [True, False], ids=["listed first", "listed last"])
def test_procrastinate(project, first):
    if connection.vendor != "postgresql":
        pytest.skip("needs PostgreSQL")
    module = "tests.engines.others.procrastinate_tasks"
    project.install(
        "procrastinate.contrib.django", first=first, PROCRASTINATE_IMPORT_PATHS=[module]
    )
    project.run(f"""
        from django.core.management import execute_from_command_line
        from django.db import connection
        from {module} import flaky, flaky_async
        call_command("migrate", "procrastinate", verbosity=0)
        for _ in range(2):  # The second time, the same ids stand for new jobs.
            connection.cursor().execute("TRUNCATE procrastinate_jobs RESTART IDENTITY CASCADE")
            assert [flaky.defer(subject="Sync"), flaky_async.defer(subject="Async")] == [1, 2]
            execute_from_command_line(["manage.py", "procrastinate", "worker", "--one-shot"])
    """)
    assert project.mail_after(Sync=4, Async=4) == {"Sync": 2, "Async": 2}
    assert set(Email.objects.values_list("key_kind", "repeats")) == {("task", 1)}


def test_no_engine_is_imported_unless_the_project_uses_it(project):
    imported = project.run("""
        import sys
        from importlib.util import find_spec
        send()
        engines = ["rq", "django_rq", "huey", "dramatiq", "django_q", "procrastinate"]
        print([name for name in engines if name in sys.modules], all(map(find_spec, engines)))
    """)
    assert imported == "[] True"


def test_each_engines_time_limit_is_an_interruption(project):
    unknown = project.run("""
        from celery.exceptions import SoftTimeLimitExceeded
        from django_q.exceptions import TimeoutException
        from dramatiq.middleware import TimeLimitExceeded
        from huey.exceptions import TaskTimeout
        from rq.timeouts import JobTimeoutException
        from django_idemmail.exceptions import is_interruption
        limits = [SoftTimeLimitExceeded, TimeoutException, TimeLimitExceeded, TaskTimeout]
        print([cls for cls in [*limits, JobTimeoutException] if not is_interruption(cls())])
    """)
    assert unknown == "[]"
