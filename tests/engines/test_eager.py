"""Tasks that run in the process that asks for them."""

import pytest

from django_idemmail.keys.running_task import current_task_id
from django_idemmail.models import Email
from tests.delivery.support import ALWAYS, queued, scheduled, statuses
from tests.engines import django_jobs, project
from tests.engines.conftest import IMMEDIATE


@pytest.fixture(autouse=True)
def _eager(transactional_db, override):
    override(TASKS={"default": IMMEDIATE, "immediate": IMMEDIATE})
    project.app.set_current()
    project.app.conf.task_always_eager = True
    yield
    project.app.conf.task_always_eager = False
    assert current_task_id() is None


@pytest.mark.parametrize("engine", ["celery", "tasks"])
def test_later_work_is_left_to_the_sweeper(smtp, configure, engine, caplog):
    configure(DELIVERY=engine)
    smtp.fail("DOT", "451 later", times=ALWAYS, matching="Refused")
    queued("Fine")
    queued("Refused")
    scheduled(60)
    assert statuses() == {"sent": 1, "queued": 1, "scheduled": 1}
    assert "could not be started" not in caplog.text


@pytest.mark.parametrize("how", ["itself", "eagerly", "by a call"])
def test_a_celery_retry_sends_once(smtp, how):
    project.confirm_then_retry.delay(how)
    assert smtp.subjects == ["Receipt", "Done"]


def test_each_task_has_mail_of_its_own(smtp):
    for _ in range(2):
        project.confirm.delay()
        django_jobs.confirm_then_fail.enqueue()
        django_jobs.send_receipt()
    assert len(smtp.received) == 6


def test_a_task_may_send_several_emails(smtp):
    project.confirm.starmap([["One"], ["Two"], ["One"]]).apply()
    assert smtp.subjects == ["One", "Two"]


def test_the_key_follows_a_celery_task_into_async_code(smtp):
    for _ in range(2):
        project.confirm_from_async_code.apply(task_id="same").get()
    assert len(smtp.received) == 1


@pytest.mark.parametrize("job", [django_jobs.confirm_async, django_jobs.confirm_through_a_child])
def test_async_and_nested_django_tasks(smtp, job):
    result = job.enqueue()
    assert not result.errors
    assert list(Email.objects.values_list("key_label", "repeats")) == [(result.id, 1)]
