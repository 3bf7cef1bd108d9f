"""An email that cannot have left is never `unknown`, and goes once when it is retried."""

import signal
import sys
import threading
import time
import traceback
from contextlib import closing, nullcontext, suppress

import pytest
import requests
from celery import Celery
from celery.exceptions import SoftTimeLimitExceeded
from django.db import connection, transaction

from django_idemmail.exceptions import IdemmailError
from django_idemmail.models import Email
from example_project.smtp_server import DROP
from tests.host.support import DEADLINE, history, in_threads, only, sql
from tests.support.mail import DJANGO_SMTP, deliver, message, send, smtp_service
from tests.support.processes import wait_until
from tests.support.redis import RedisServer

pytestmark = pytest.mark.django_db(transaction=True)

LOGIN = {"username": "shop", "password": "secret"}
STAGES = ["CONNECT", "AUTH", "MAIL", "RCPT", "DATA"]


@pytest.fixture
def patient(smtp, configure):
    """Our client waits long for this server, but a retry waits only briefly for its original."""
    smtp.login = tuple(LOGIN.values())
    configure(SERVICES=[smtp_service(smtp, timeout=DEADLINE, **LOGIN)], TIMEOUT=0.5)
    return smtp


def waits_for_the_server():
    """A server hears of a send while its claim is still being made."""
    stack = traceback.extract_stack(sys._current_frames()[threading.main_thread().ident])
    return any("transports" in one.filename and one.name in ("begin", "finish") for one in stack)


@pytest.fixture
def interrupt(silence):
    """Makes a fault's `before`, which raises in the sender as a signal's handler does."""
    previous = signal.getsignal(signal.SIGUSR1)

    def with_error(error):
        raised = []

        def handler(*args):
            if not raised:
                raised.append(error)
                raise error

        def signal_once_more():
            # One that comes just before a blocking call is not handled until that returns.
            if not raised:
                signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)
            return raised

        signal.signal(signal.SIGUSR1, handler)
        return lambda: (wait_until(waits_for_the_server), wait_until(signal_once_more), silence())

    yield with_error
    signal.signal(signal.SIGUSR1, previous)


def content_for(stage):
    """To stall while it is written, a message must be more than the sockets' buffers take."""
    return {"attachments": [("a.bin", bytes(12_000_000), "a/b")]} if stage == "CONTENT" else {}


def kill_at(site, server, stage, silence, scenario, *arguments):
    server.fail(stage, before=silence)
    process = site.start(scenario, *arguments)
    silence.wait()
    time.sleep(0.2)  # Time to record anything that it should not.
    process.kill()
    process.wait()
    silence.end()


@pytest.mark.parametrize("stage", [*STAGES, pytest.param("CONTENT", marks=pytest.mark.host)])
@pytest.mark.parametrize("error", [SoftTimeLimitExceeded(), SystemExit(1)], ids=repr)
def test_an_exception_is_raised_as_it_is_and_frees_the_key(patient, interrupt, stage, error):
    patient.fail(stage, before=interrupt(error))
    with pytest.raises(type(error)) as raised:
        send(key="k", **content_for(stage))
    assert raised.value is error
    assert set(history()) <= {"failed"}
    assert not send(key="k", **content_for(stage)).replayed
    assert len(patient.received) == 1


@pytest.mark.parametrize("stage", ["CONNECT", "AUTH"])
def test_an_exception_while_another_backend_opens(patient, configure, interrupt, stage):
    configure(SERVICES=[smtp_service(patient, backend=DJANGO_SMTP, timeout=1, **LOGIN)])
    patient.fail(stage, before=interrupt(error := SoftTimeLimitExceeded()))
    with pytest.raises(SoftTimeLimitExceeded) as raised:
        send()
    assert raised.value is error
    assert (send().replayed, patient.subjects) == (False, ["Receipt"])
    assert "unknown" not in history()


def test_an_exception_leaves_committed_mail_queued(patient, interrupt, travel):
    patient.fail("RCPT", before=interrupt(SystemExit(1)))
    with pytest.raises(SystemExit), transaction.atomic():
        send(key="k")
    assert history() == {"queued": 1}
    travel(3600)
    deliver()
    assert (history(), patient.subjects) == ({"sent": 1}, ["Receipt"])


@only("postgresql")
def test_a_time_limit_while_the_point_of_no_return_is_committed(patient):
    """The driver is left in mid-statement, and the statement may yet be committed."""
    waiting = "SELECT 1 FROM pg_locks WHERE NOT granted AND pid = %d"
    locked, raised = threading.Event(), threading.Event()

    def handler(*args):
        raised.set()
        raise SoftTimeLimitExceeded

    def hold_it_up(sender):
        with closing(connection), transaction.atomic():
            wait_until(lambda: list(Email.objects.select_for_update()))
            locked.set()
            wait_until(lambda: sql(waiting % sender))
            signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)
            raised.wait(DEADLINE)

    patient.fail("DATA", before=lambda: locked.wait(DEADLINE))
    other = threading.Thread(target=hold_it_up, args=sql("SELECT pg_backend_pid()")[0])
    previous = signal.signal(signal.SIGUSR1, handler)
    other.start()
    try:
        with pytest.raises(SoftTimeLimitExceeded):
            send(key="k")
    finally:
        other.join()
        signal.signal(signal.SIGUSR1, previous)
    assert (patient.received, history()) == ([], {"failed": 1})
    assert (send(key="k").replayed, patient.subjects) == (False, ["Receipt"])


def test_an_exception_after_the_dot_keeps_the_key(patient, interrupt, travel):
    patient.fail("DOT", before=interrupt(SystemExit(1)))
    with pytest.raises(SystemExit):
        send(key="k")
    travel(3600)
    deliver()
    assert (send(key="k").replayed, history()) == (True, {"unknown": 1})
    assert patient.subjects == ["Receipt"]


@pytest.mark.host
def test_a_cut_while_the_content_is_written_is_retried(patient):
    patient.fail("CONTENT", DROP)
    assert send(key="k", **content_for("CONTENT")).status == "sent"
    assert len(patient.received) == 1


@pytest.mark.host
@pytest.mark.parametrize(
    ("stage", "key", "pipelining"),
    [
        *[(stage, "k", True) for stage in (*STAGES, "CONTENT")],
        ("CONNECT", None, True),
        ("DATA", None, False),
    ],
)
def test_a_retry_takes_over_from_a_killed_process(site, patient, silence, stage, key, pipelining):
    def scenario(stage, key):
        send(key=key, **content_for(stage))

    patient.pipelining = pipelining
    kill_at(site, patient, stage, silence, scenario, stage, key)
    assert history() == {"queued": 1}
    assert [send(key=key, **content_for(stage)).replayed for _ in range(2)] == [False, True]
    assert (history(), len(patient.received)) == ({"failed": 1, "sent": 1}, 1)


@pytest.mark.host
def test_a_kill_after_a_refused_dot_leaves_no_doubt(site, patient, silence):
    def scenario():
        send(key="k")

    patient.fail("MAIL")  # The first attempt passes.
    patient.fail("DOT", "451 try again")
    kill_at(site, patient, "MAIL", silence, scenario)
    assert (send(key="k").replayed, patient.subjects) == (False, ["Receipt"])
    assert history() == {"failed": 1, "sent": 1}


@pytest.mark.host
@pytest.mark.parametrize("way", ["inline", "after a commit", "worker"])
def test_deliver_emails_takes_over_from_a_killed_process(
    site, patient, configure, silence, travel, way
):
    def scenario(way):
        with transaction.atomic() if way == "after a commit" else nullcontext():
            send(key="k")
        deliver()

    configure(DELIVERY="worker" if way == "worker" else "inline")
    kill_at(site, patient, "DATA", silence, scenario, way)
    assert (history(), patient.subjects) == ({"queued": 1}, [])
    travel(3600)
    deliver()
    assert send(key="k").replayed
    assert (history(), patient.subjects) == ({"sent": 1}, ["Receipt"])


@pytest.mark.parametrize("key", ["k", None])
def test_an_original_that_was_taken_over_does_not_send_when_it_wakes(patient, silence, key):
    def original_or_retry(number):
        if number == 0:
            with suppress(IdemmailError):
                message(key=key).send()
            return None
        silence.wait()
        try:
            return send(key=key).replayed
        finally:
            silence.end()

    patient.fail("DATA", before=silence)
    assert in_threads(original_or_retry, 2)[1] is False
    assert (history(), patient.subjects) == ({"failed": 1, "sent": 1}, ["Receipt"])


@pytest.mark.host
def test_where_nobody_waits_a_slow_final_reply_makes_no_doubt(smtp, configure):
    configure(DELIVERY="worker", TIMEOUT=0.5)
    smtp.fail("DOT", before=lambda: time.sleep(3))
    send()
    deliver()
    assert (history(), smtp.subjects) == ({"sent": 1}, ["Receipt"])


@pytest.mark.host
@pytest.mark.parametrize("query", ["named", "guessed", "guessed&atomic"])
def test_a_retry_after_gunicorn_has_timed_out_its_worker(site, patient, silence, query):
    site.database["ATOMIC_REQUESTS"] = "atomic" in query
    url = f"{site.gunicorn('--timeout=3')}/order?number=1&{query}"
    patient.fail("CONNECT", before=silence)
    with suppress(requests.ConnectionError):
        assert requests.get(url, timeout=DEADLINE).status_code == 500
    assert silence.reached.is_set()
    assert requests.get(url, timeout=DEADLINE).text == "1"
    assert patient.subjects == ["Order 1"]
    wait_until(lambda: history()["sent"] == 1, timeout=15)
    assert set(history()) <= {"sent", "failed"}


@pytest.mark.host
def test_celery_retries_after_its_soft_time_limit(site, patient, silence):
    patient.fail("CONNECT", before=silence, times=2)
    with RedisServer() as redis, Celery(broker=redis.url, fixups=[], set_as_current=False) as app:
        app.send_task("confirm", ["Named", "k"])
        app.send_task("confirm", ["Guessed", None])
        site.celery_worker(redis.url)
        silence.wait()
        with suppress(AssertionError):
            wait_until(lambda: history()["sent"] == 2, timeout=30)
        site.stop()
    assert sorted(patient.subjects) == ["Guessed", "Named"]
    assert set(history()) <= {"sent", "failed"}
    assert patient.connections >= 3
