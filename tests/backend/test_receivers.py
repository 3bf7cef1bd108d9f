"""A signal's receiver cannot harm the send, or the caller's transaction."""

import signal as os_signal

import pytest
from celery.exceptions import SoftTimeLimitExceeded
from django.contrib.auth.models import Group
from django.db import ProgrammingError, transaction

from django_idemmail import signals
from django_idemmail.exceptions import IdempotencyUnavailable
from tests.host.support import assert_history, only, sql
from tests.support.mail import message, send
from tests.support.transactions import autocommit_off

pytestmark = pytest.mark.django_db(transaction=True)


def breaks_a_constraint(**kwargs):
    Group.objects.create(name="Ours")


def has_bad_sql(**kwargs):
    sql("SELECT * FROM no_such_table")


@pytest.mark.parametrize("receiver", [breaks_a_constraint, has_bad_sql])
@pytest.mark.parametrize("signal", ["email_sent", "email_replayed", "email_failed"])
def test_a_database_error_leaves_the_callers_transaction_whole(
    smtp, connect, caplog, signal, receiver
):
    connect(getattr(signals, signal), receiver)
    smtp.fail("RCPT", "550 no such user", matching="nobody")
    with transaction.atomic():
        Group.objects.create(name="Ours")
        assert [send().replayed, send().replayed] == [False, True]
        with pytest.raises(OSError, match="no such user"):
            message(to=["nobody@example.com"]).send()
        Group.objects.create(name="Ours too")
    assert Group.objects.count() == 2
    assert {one.name for one in caplog.records if receiver.__name__ in one.message} == {
        "django.dispatch"
    }
    assert_history(sent=1, failed=1)


@pytest.mark.parametrize("rolls_back", [False, True])
def test_a_receivers_writes_are_part_of_the_callers_transaction(smtp, connect, rolls_back):
    connect(signals.email_sent, lambda **kwargs: Group.objects.create(name="Told"))
    with transaction.atomic():
        send()
        transaction.set_rollback(rolls_back)
    assert Group.objects.exists() is not rolls_back
    assert_history(sent=1)


def test_one_receivers_error_undoes_nothing_of_anothers(smtp, connect):
    connect(signals.email_sent, lambda result, **kwargs: result.key == "k" or send("Copy", key="k"))
    connect(signals.email_sent, breaks_a_constraint)
    with transaction.atomic():
        Group.objects.create(name="Ours")
        send()
    assert (smtp.subjects, Group.objects.count()) == (["Receipt", "Copy"], 1)


@only("postgresql", "mysql")
def test_a_database_error_with_autocommit_off(smtp, connect):
    connect(signals.email_sent, breaks_a_constraint)
    with autocommit_off():
        Group.objects.create(name="Ours")
        send()
        transaction.commit()
    assert Group.objects.count() == 1


@only("postgresql")
def test_a_database_error_before_the_caller_has_begun_a_transaction(smtp, connect):
    connect(signals.email_sent, has_bad_sql)
    with autocommit_off():
        send()
        assert Group.objects.count() == 0


@only("postgresql")
def test_the_caller_can_roll_back_after_sends_in_an_aborted_transaction(smtp, connect):
    connect(signals.email_sent, lambda **kwargs: None)
    with autocommit_off():
        with pytest.raises(ProgrammingError):
            has_bad_sql()
        send("Import failed")
        with pytest.raises(IdempotencyUnavailable):
            send(key="k")
    assert (smtp.subjects, Group.objects.count()) == (["Import failed"], 0)


def test_a_receiver_may_be_a_coroutine(smtp, connect):
    async def receiver(signal, sender, result):
        await Group.objects.acreate(name=result.key)

    connect(signals.email_sent, receiver)
    send(key="k")
    assert Group.objects.get().name == "k"


def test_an_error_is_no_time_limit_for_sharing_a_decorator_with_a_handler(smtp, connect):
    connect(signals.email_sent, transaction.atomic(lambda **kwargs: 1 / 0))
    previous = os_signal.signal(os_signal.SIGUSR1, transaction.atomic(lambda *args: None))
    try:
        assert send().status == "sent"
    finally:
        os_signal.signal(os_signal.SIGUSR1, previous)


def test_a_time_limit_in_a_receiver_reaches_the_task(smtp, connect):
    def slow(**kwargs):
        raise SoftTimeLimitExceeded

    connect(signals.email_sent, slow)
    with pytest.raises(SoftTimeLimitExceeded):
        send(key="k")
    assert (send(key="k").replayed, smtp.subjects) == (True, ["Receipt"])
