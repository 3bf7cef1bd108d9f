import asyncio
from uuid import UUID

import pytest

from django_idemmail import task_scope
from django_idemmail.exceptions import InvalidIdempotencyKey
from django_idemmail.keys import running_task
from django_idemmail.keys.running_task import current_task_id
from django_idemmail.models import Email
from tests.engines import project
from tests.support.documents import run_examples
from tests.support.mail import send

pytestmark = pytest.mark.django_db


def test_a_retry_sends_once_and_another_task_sends_again(smtp, travel):
    for task_id in (7, "7", UUID(int=7)):
        with task_scope(task_id):
            send()
            send(body="Another.")
        travel(3600)
    assert len(smtp.received) == 4
    assert current_task_id() is None


def test_it_decorates_sync_and_async_functions():
    async def read_async():
        await asyncio.sleep(0)
        return current_task_id()

    assert task_scope("a")(current_task_id)() == "a"
    assert asyncio.run(task_scope("b")(read_async)()) == "b"


def test_the_innermost_counts_until_it_ends_even_by_an_error():
    with task_scope("outer"):
        with pytest.raises(LookupError, match="inner"), task_scope("inner"):
            raise LookupError(current_task_id())
        assert current_task_id() == "outer"


def test_it_covers_an_eager_task_and_gives_the_key_that_celery_would(smtp):
    with task_scope("same"):
        project.confirm.apply()
    project.confirm.apply(task_id="same")
    assert list(Email.objects.values_list("key_label", "repeats")) == [("same", 1)]


@pytest.mark.parametrize("task_id", [None, "", " ", True, object(), send])
def test_what_is_no_id_is_refused(task_id):
    with pytest.raises(InvalidIdempotencyKey, match="task's id"):
        task_scope(task_id)


def test_an_engine_that_does_not_answer_stops_no_mail(smtp, caplog):
    running_task.started("job", eager=False, identify=lambda: 1 / 0)
    try:
        send()
    finally:
        running_task.finished("job")
    assert len(smtp.received) == 1
    assert "no task key" in caplog.text


def test_the_documented_example(smtp):
    handle = run_examples("docs/tasks.md")["handle"]
    for message_id in "aab":
        handle({"MessageId": message_id, "Body": "ann@example.com"})
    assert len(smtp.received) == 2
