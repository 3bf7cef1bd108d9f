"""Which tasks a task leaves behind, on an engine whose clock the test moves."""

import heapq
import time

import pytest

from django_idemmail import clock
from django_idemmail.delivery import decisions, handoff
from django_idemmail.delivery.engines import celery
from django_idemmail.models import Email
from tests.delivery.support import ALWAYS, queued, scheduled, statuses


@pytest.fixture
def tasks(db, configure, monkeypatch):
    configure(DELIVERY="celery", RETRY=False)
    waiting = []
    monkeypatch.setattr(
        celery, "enqueue", lambda ids, delay: heapq.heappush(waiting, (time.time() + delay, ids))
    )
    return waiting


@pytest.fixture
def work_for(tasks, travel):
    def work(seconds):
        end = time.time() + seconds
        while tasks and tasks[0][0] <= end:
            due, ids = heapq.heappop(tasks)
            travel(max(due - time.time(), 0))
            handoff.run(ids)

    return work


def test_a_long_outage_does_not_pile_up_tasks(smtp, tasks, work_for):
    smtp.fail("CONNECT", "421 closing", times=ALWAYS)
    for number in range(10):
        queued(f"Receipt {number}")
        work_for(3 * clock.MINUTE)
        assert 1 <= len(tasks) <= 2
    assert statuses() == {"held": 10}
    smtp.recover()
    work_for(2 * clock.MINUTE)
    assert (statuses(), len(smtp.received), tasks) == ({"sent": 10}, 10, [])


def test_probing_goes_on_when_the_next_prober_is_canceled(smtp, tasks, work_for):
    smtp.fail("CONNECT", "421 closing", times=ALWAYS)
    queued("One")
    queued("Two")
    work_for(5 * clock.MINUTE)
    ((_, ids),) = tasks
    assert decisions.cancel(Email.objects.get(pk__in=ids), "ann")
    smtp.recover()
    work_for(2 * clock.MINUTE)
    assert statuses() == {"sent": 1, "canceled": 1}


def test_later_attempts_until_the_service_takes_it(smtp, tasks, work_for):
    smtp.fail("DOT", "451 later", times=6)
    queued()
    work_for(clock.HOUR)
    assert (Email.objects.get().attempts, len(smtp.received), tasks) == (7, 1, [])


def test_a_task_that_comes_early_sends_nothing(smtp, tasks, work_for):
    assert decisions.reschedule(scheduled(60), clock.after(clock.DAY))
    work_for(clock.HOUR)
    assert not smtp.received
    work_for(clock.DAY)
    assert (len(smtp.received), tasks) == (1, [])


@pytest.mark.parametrize("waiting", ["scheduled", "deferred", "held"])
def test_a_task_that_is_delivered_five_times_has_one_successor(smtp, tasks, work_for, waiting):
    if waiting == "scheduled":
        scheduled(clock.HOUR)
    else:
        smtp.fail("MAIL", "451 later" if waiting == "deferred" else "530 log in first", times=5)
        queued()
    _, ids = tasks.pop()
    for _ in range(5):
        handoff.run(ids)
    assert len(tasks) == 1
    work_for(2 * clock.HOUR)
    assert (len(smtp.received), tasks) == (1, [])


def test_a_task_for_mail_that_was_purged(tasks, work_for):
    queued().delete()
    work_for(1)
    assert not tasks
