"""A silent mail server costs a waiting caller one timeout for each service."""

from contextlib import nullcontext

import pytest
from django.db import transaction

from django_idemmail.exceptions import DeliveryError, DeliveryFailed, DeliveryUnknown
from django_idemmail.models import Email
from tests.delivery.support import ALWAYS
from tests.host.support import assert_history, history, in_threads, orders, pause, paused, resume
from tests.support import mail
from tests.support.mail import DJANGO_SMTP, message, send, smtp_service
from tests.support.processes import wait_until

pytestmark = pytest.mark.django_db(transaction=True)

CONNECTIONS = 5
"""The default. A batch may open so many side by side, which wait out the same timeout."""


@pytest.fixture
def silent(start_smtp, silence, smtp, configure):
    """A server that takes connections and never speaks. `smtp` can be its backup."""
    server = start_smtp()
    server.fail("CONNECT", before=silence, times=ALWAYS)
    configure(SERVICES=[smtp_service(server, "silent", timeout=0.2)])
    return server


def with_backup(silent, backup):
    return [smtp_service(silent, "silent", timeout=0.2), smtp_service(backup, "backup")]


def batch(count):
    return [message(subject) for subject in orders(count)]


@pytest.mark.parametrize("stage", ["CONNECT", "MAIL", "RCPT", "DATA"])
def test_one_send_waits_once(smtp, configure, silence, stage):
    configure(SERVICES=[smtp_service(smtp, timeout=0.2)])
    smtp.fail(stage, before=silence, times=ALWAYS)
    with pytest.raises(DeliveryFailed):
        send()
    assert (smtp.connections, history()) == (1, {"failed": 1})


def test_djangos_backend_as_the_service_waits_once(silent, configure):
    configure(SERVICES=[smtp_service(silent, backend=DJANGO_SMTP, timeout=0.2)])
    with pytest.raises(DeliveryFailed):
        send()
    assert (silent.connections, history()) == (1, {"failed": 1})


@pytest.mark.parametrize("connections", [1, CONNECTIONS])
def test_a_batch_waits_once(silent, configure, connections):
    configure(CONNECTIONS=connections)
    with pytest.raises(DeliveryFailed):
        mail.connection().send_messages(batch(50))
    assert 1 <= silent.connections <= connections
    assert history() == {"failed": 50}


def test_a_batch_waits_once_and_goes_by_the_backup(silent, smtp, configure):
    configure(SERVICES=with_backup(silent, smtp))
    assert mail.connection().send_messages(batch(20)) == 20
    assert 1 <= silent.connections <= CONNECTIONS
    assert sorted(smtp.subjects) == orders(20)


@pytest.mark.parametrize("connections", [1, CONNECTIONS])
def test_the_mail_of_one_commit_waits_once(silent, configure, connections):
    configure(CONNECTIONS=connections)
    with transaction.atomic():
        for number in range(20):
            send(f"Order {number}", key=f"order-{number}")
    assert 1 <= silent.connections <= connections
    assert set(history()) <= {"held", "queued"}
    assert history().total() == 20


def test_later_sends_in_a_transaction_go_straight_to_the_backup(silent, smtp, configure):
    configure(SERVICES=with_backup(silent, smtp))
    with transaction.atomic():
        for subject in orders(5):
            send(subject)
    assert (silent.connections, smtp.subjects) == (1, orders(5))
    assert_history(sent=5)


@pytest.mark.host
def test_other_processes_go_straight_to_the_backup(site, silent, smtp, configure):
    def scenario(number):
        Email.objects.count()
        pause()
        send(f"Order {number}")

    configure(SERVICES=with_backup(silent, smtp))
    callers = [site.start(scenario, number) for number in range(4)]
    for caller in [*map(paused, callers)]:
        resume(caller)
        wait_until(lambda caller=caller: len(smtp.received) > callers.index(caller))
    assert smtp.subjects == orders(4)
    assert silent.connections <= 2  # The first caller, and perhaps one that probes.


def test_with_no_backup_each_caller_gets_one_try(silent, configure):
    for number in (1, 2):
        with pytest.raises(DeliveryFailed):
            send()
        assert silent.connections == number
    silent.recover()
    configure(SERVICES=[smtp_service(silent, "silent")])
    assert (send().status, silent.subjects) == ("sent", ["Receipt"])


def test_named_mail_in_a_transaction_is_tried_just_after_an_outage(smtp):
    smtp.fail("CONNECT", "421 closing", times=ALWAYS)
    for number in range(3):
        with transaction.atomic():
            send("During", key=f"during-{number}")
    assert history() == {"held": 3}
    smtp.recover()
    with transaction.atomic():
        send("After", key="after")
    assert "After" in smtp.subjects
    assert Email.objects.get(subject="After").status == "sent"


def attempt(_):
    try:
        return message().send()
    except DeliveryError as error:
        return error


def test_neither_of_two_guessed_twins_reports_success(silent, configure):
    configure(SERVICES=[smtp_service(silent, timeout=0.5)], TIMEOUT=0.2)
    outcomes = in_threads(attempt, 2)
    assert [isinstance(outcome, DeliveryError) for outcome in outcomes] == [True, True]
    assert "unknown" not in history()


def test_a_guessed_twin_goes_when_the_first_meets_silence(smtp, configure, silence):
    configure(SERVICES=[smtp_service(smtp, timeout=0.5)], RETRY=False)
    smtp.fail("CONNECT", before=silence)

    def one_after_the_other(number):
        wait_until(lambda: smtp.connections >= number and Email.objects.count() >= number)
        return attempt(number)

    assert in_threads(one_after_the_other, 2).count(1) == 1
    assert smtp.subjects == ["Receipt"]


@pytest.mark.parametrize("atomic", [False, True], ids=["autocommit", "atomic"])
def test_a_guessed_twin_is_in_doubt_while_the_final_reply_is_awaited(
    smtp, configure, silence, atomic
):
    def first_or_twin(number):
        with transaction.atomic() if atomic else nullcontext():
            if number == 0:
                return attempt(number)
            silence.wait()
            try:
                return attempt(number)
            finally:
                silence.end()

    configure(SERVICES=[smtp_service(smtp, timeout=30)], TIMEOUT=0.3)
    smtp.fail("DOT", "554 no", before=silence)
    first, twin = in_threads(first_or_twin, 2)
    assert isinstance(first, DeliveryFailed)
    assert isinstance(twin, DeliveryUnknown)
    assert smtp.received == []
