"""A real Celery worker, on a Redis of its own."""

import json
import os
import signal
from base64 import b64decode
from datetime import datetime

import pytest
from celery import Celery
from django.db import transaction
from redis import Redis

from django_idemmail import clock
from django_idemmail.models import Email
from tests.delivery.support import ALWAYS, Gate, kinds, queue_many, queued, scheduled, statuses
from tests.engines import project
from tests.support.mail import deliver
from tests.support.processes import wait_until

OPTIONS = ["-c1", "--without-gossip", "--without-mingle", "--without-heartbeat"]


@pytest.fixture
def app(redis, configure, transactional_db):
    """The sending side. An app keeps its first broker, so each test has its own."""
    configure(DELIVERY="celery")
    with Celery(broker=redis.url, fixups=[]) as sender:
        yield sender
    project.app.set_current()


@pytest.fixture
def start_worker(app, redis, processes, tmp_path):
    """Returns a function that kills the process that runs the tasks."""
    workers, pid_file = [], tmp_path / "child"

    def start():
        command = ["-m", "celery", "-q", "-A", "tests.engines.project", "worker", *OPTIONS]
        workers.append(
            processes.python(*command, CELERY_BROKER_URL=redis.url, CHILD_PID_FILE=str(pid_file))
        )
        return lambda: os.kill(int(pid_file.read_text()), signal.SIGKILL)

    yield start
    for worker in workers:
        worker.send_signal(signal.SIGQUIT)  # Takes its child along.
        worker.wait(60)


def messages_in(redis):
    with Redis.from_url(redis.url) as client:
        envelopes = map(json.loads, client.lrange("celery", 0, -1))
    return [(one["headers"]["eta"], json.loads(b64decode(one["body"]))[:2]) for one in envelopes]


def test_tasks_carry_only_ids(app, redis):
    queue_many(101)
    ids = [str(pk) for pk in Email.objects.order_by("pk").values_list("pk", flat=True)]
    assert messages_in(redis) == [(None, [[ids[100:]], {}]), (None, [[ids[:100]], {}])]


def test_a_transaction_hands_off_only_once_committed(app, redis):
    with transaction.atomic():
        queued()
        assert not messages_in(redis)
    assert len(messages_in(redis)) == 1


def test_no_message_waits_long_enough_for_its_broker_to_take_it_back(app, redis):
    scheduled(10 * clock.DAY)
    ((eta, _),) = messages_in(redis)
    assert 20 < -clock.since(datetime.fromisoformat(eta)) / clock.MINUTE < 30


def test_a_task_delivered_twice_and_scheduled_mail(app, smtp, start_worker):
    email = queued("Now")
    app.send_task("django_idemmail.deliver", [[str(email.pk)]])
    start_worker()
    wait_until(lambda: statuses() == {"sent": 1})
    later = scheduled(1)
    wait_until(lambda: statuses() == {"sent": 2})
    assert smtp.subjects == ["Now", "Receipt"]
    assert Email.objects.get(pk=later.pk).sent_at >= later.scheduled_at


def test_the_worker_probes_and_releases_with_no_sweeper(smtp, start_worker):
    smtp.fail("CONNECT", "421 closing", times=ALWAYS)
    subjects = [queued(f"Receipt {number}").subject for number in range(4)]
    start_worker()
    wait_until(lambda: statuses() == {"held": 4})
    smtp.recover()
    wait_until(lambda: statuses() == {"sent": 4})
    assert sorted(smtp.subjects) == subjects


def test_a_worker_killed_mid_send_leaves_a_visible_unknown(smtp, configure, start_worker):
    configure(LOCK_TIMEOUT=2)
    smtp.fail("DOT", before=(gate := Gate()))
    email = queued()
    kill = start_worker()
    wait_until(lambda: gate.arrivals)
    kill()
    gate.open()
    wait_until(lambda: statuses() == {"unknown": 1})
    assert (len(smtp.received), kinds(email)) == (1, ["lapsed"])


def test_the_sweeper_makes_up_for_a_lost_message(app, redis, smtp):
    queued()
    redis.flush()
    deliver()
    assert (statuses(), len(smtp.received)) == ({"sent": 1}, 1)


def test_a_broker_that_is_down_loses_nothing(app, redis, smtp, caplog):
    redis.stop()
    app.conf.update(task_publish_retry=False, broker_transport_options={"max_retries": 0})
    assert queued().status == "queued"
    assert "deliver_emails takes over" in caplog.text
    deliver()
    assert len(smtp.received) == 1


def test_retried_and_redelivered_tasks_do_not_repeat_their_mail(
    app, smtp, configure, start_worker, tmp_path
):
    configure(DELIVERY="inline")
    app.send_task(project.confirm_then_retry.name)
    start_worker()
    wait_until(lambda: "Done" in smtp.subjects)
    app.send_task(project.confirm_then_die.name, [str(tmp_path / "died")])
    wait_until(lambda: smtp.subjects.count("Done") == 2)
    assert smtp.subjects == ["Receipt", "Done"] * 2
    receipts = Email.objects.filter(subject="Receipt").order_by("pk")
    assert list(receipts.values_list("key_kind", "repeats")) == [("task", 2), ("task", 1)]
