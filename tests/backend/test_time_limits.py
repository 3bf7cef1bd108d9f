"""A time limit, or a worker's stop, comes at an awkward moment."""

import signal
import threading
import time
from contextlib import suppress

import pytest
from django.contrib.auth.models import Group
from django.core.cache.backends.locmem import LocMemCache
from django.core.mail.backends import locmem
from django.db import connection as database
from django.db import connections, transaction

from django_idemmail.conf import config
from django_idemmail.database import backlog, recorder
from django_idemmail.delivery import claims, runner, steps
from django_idemmail.delivery.queue import Pass
from django_idemmail.exceptions import DeliveryError
from django_idemmail.models import Email, IdempotencyKey
from django_idemmail.transports.smtp.transaction import Transaction
from tests.delivery.support import ALWAYS, Gate, queue_many, statuses
from tests.support.mail import LOCMEM, connection, deliver, message, send, smtp_service
from tests.support.processes import wait_until

pytestmark = pytest.mark.django_db


class SoftTimeLimitExceeded(Exception):
    pass


def digest(count):
    return [message(f"Digest {n}", to=[f"user{n}@example.com"]) for n in range(count)]


def time_limit_in_first_query(when):
    """A signal's handler raises while the process waits for the database."""
    fired = []

    def wrapper(execute, sql, *rest):
        if not fired and when(sql):
            fired.append(sql)
            raise SoftTimeLimitExceeded
        return execute(sql, *rest)

    return database.execute_wrapper(wrapper)


@pytest.fixture
def gate():
    yield (gate := Gate())
    gate.open()


def test_a_time_limit_while_a_lost_reply_is_weighed_keeps_the_doubt(smtp):
    smtp.lose_reply()
    with time_limit_in_first_query(lambda sql: smtp.received), pytest.raises(SoftTimeLimitExceeded):
        send(key="k")
    with suppress(DeliveryError):
        send(key="k")  # The task's retry.
    assert (len(smtp.received), statuses()) == (1, {"unknown": 1})


def test_a_time_limit_while_the_outage_is_noted_keeps_the_doubt(smtp, configure, gate):
    configure(TIMEOUT=0.1)
    smtp.fail("DOT", before=gate)
    noting = time_limit_in_first_query(lambda sql: smtp.received and "idemmail_outage" in sql)
    with noting, pytest.raises(SoftTimeLimitExceeded):
        send(key="k")
    deliver()
    assert (len(smtp.received), statuses()) == (1, {"unknown": 1})


def test_a_time_limit_just_before_a_thread_gets_the_dot_does_not_hang(smtp, monkeypatch):
    run, rescues = steps.Threads.run, []

    def interrupted(self, step, *rest):
        if not step.leaving:
            return run(self, step, *rest)
        rescues.append(threading.Timer(3, step.future.set_exception, [TimeoutError()]))
        rescues[0].start()
        raise SoftTimeLimitExceeded

    monkeypatch.setattr(steps.Threads, "run", interrupted)
    with pytest.raises(SoftTimeLimitExceeded):
        connection().send_messages(digest(2))
    rescues[0].cancel()
    assert (smtp.received, set(statuses())) == ([], {"failed"})


def test_the_retry_of_a_named_batch_leaves_no_second_copy_behind(smtp, transactional_db, travel):
    def task():
        with transaction.atomic():
            connection().send_messages([message(f"Digest {n}", key=f"k{n}") for n in range(30)])

    with time_limit_in_first_query(lambda sql: smtp.received), pytest.raises(SoftTimeLimitExceeded):
        task()
    task()
    travel(config().key_ttl + 60)  # Nothing has run deliver_emails meanwhile.
    deliver()
    assert len(smtp.received) == len(set(smtp.subjects)) == 30


def test_a_worker_that_is_stopped_while_it_makes_room_ends(
    smtp, start_smtp, configure, monkeypatch
):
    backup = {**smtp_service(start_smtp(), "backup"), "PACE": "2/second"}
    configure(DELIVERY="worker", SERVICES=[smtp_service(smtp, "main"), backup])
    smtp.fail("DOT", "554 5.6.0 no", times=ALWAYS)
    queue_many(12)
    stop, waits = threading.Event(), []
    make_room, wait = runner.Runner.make_room, runner.Runner.wait

    def stopped_meanwhile(self):
        time.sleep(0.05)  # Answers come in after the worker has seen that there is room.
        monkeypatch.setattr(runner.Runner, "wait", sigterm_and_wait)
        make_room(self)
        monkeypatch.setattr(runner.Runner, "wait", wait)

    def sigterm_and_wait(self):
        stop.set()
        waits.append(None)
        assert len(waits) < 5000, "It spins, and will never end."
        wait(self)

    monkeypatch.setattr(runner.Runner, "make_room", stopped_meanwhile)
    Pass(attended=False, stop=stop).deliver_due()
    assert stop.is_set()


@pytest.mark.parametrize("stored", [False, True])
def test_a_time_limit_during_the_claim_frees_the_key(smtp, monkeypatch, stored):
    claim = claims.claim

    def cut_short(*args):
        monkeypatch.setattr(claims, "claim", claim)
        if stored:
            claim(*args)
        raise SoftTimeLimitExceeded

    monkeypatch.setattr(claims, "claim", cut_short)
    with pytest.raises(SoftTimeLimitExceeded):
        send(key="k")
    assert (statuses(), IdempotencyKey.objects.count()) == ({"failed": 1}, 0)
    assert (send(key="k").replayed, smtp.subjects) == (False, ["Receipt"])


class OutOfTime(Exception):
    """A project's own, which no list of names could know."""


@pytest.fixture
def alarm():
    """A function that has a signal's handler raise `OutOfTime`."""

    def handler(*args):
        raise OutOfTime

    previous = signal.signal(signal.SIGUSR1, handler)
    yield lambda *args, **kwargs: signal.raise_signal(signal.SIGUSR1)
    signal.signal(signal.SIGUSR1, previous)


def test_a_projects_own_time_limit_ends_a_batch(smtp, configure, alarm):
    configure(KEY_FUNCTION=lambda sent: alarm() if sent.subject == "Digest 0" else None)
    with pytest.raises(OutOfTime):
        connection().send_messages(digest(3))
    assert smtp.received == []


def test_a_time_limit_just_before_the_dot_leaves_no_doubt(smtp, monkeypatch, alarm):
    with monkeypatch.context() as patched:
        patched.setattr(Transaction, "_hung_up", alarm)
        with pytest.raises(OutOfTime):
            send(key="k")
    assert (smtp.received, statuses()) == ([], {"failed": 1})
    assert (send(key="k").replayed, smtp.subjects) == (False, ["Receipt"])


def test_a_time_limit_is_not_taken_for_a_cache_that_is_down(smtp, configure, monkeypatch, alarm):
    configure(RATE_LIMIT="10/minute")
    monkeypatch.setattr(LocMemCache, "add", alarm)
    with pytest.raises(OutOfTime):
        send()
    assert smtp.received == []


def test_a_time_limit_while_another_backend_closes(configure, monkeypatch, alarm, smtp):
    configure(SERVICES=[{"BACKEND": LOCMEM}])
    monkeypatch.setattr(locmem.EmailBackend, "close", alarm)
    with pytest.raises(OutOfTime):
        send(key="k")
    assert statuses() == {"sent": 1}


def test_a_time_limit_keeps_the_records_that_were_waiting(transactional_db, alarm):
    written = []

    def record():
        if threading.current_thread() is threading.main_thread():
            alarm()
        written.append(None)

    Email.objects.count()
    backlog.add(recorder.Place.of(connections["default"], ask=False), record)
    with pytest.raises(OutOfTime):
        backlog.flush(after_commit=True)
    wait_until(lambda: written, timeout=15)


@pytest.mark.parametrize("moment", ["after BEGIN", "before COMMIT"])
def test_a_time_limit_at_the_edge_of_our_transaction_loses_no_later_write(
    smtp, transactional_db, monkeypatch, alarm, moment
):
    own = connections["default"]
    step = "_start_transaction_under_autocommit" if own.vendor == "sqlite" else "_set_autocommit"
    step = step if moment == "after BEGIN" else "_commit"
    Group.objects.count()
    usual = getattr(own, step)

    def interrupted(*args):
        monkeypatch.undo()
        if moment == "after BEGIN":
            usual(*args)
        alarm()

    monkeypatch.setattr(type(own), step, staticmethod(interrupted))
    with pytest.raises(OutOfTime):
        send(key="k", attachments=[("large.bin", bytes(100_000), "a/b")])
    Group.objects.create(name="The task's clean-up")
    own.close()
    assert (Group.objects.count(), statuses()) == (1, {"failed": 1})
