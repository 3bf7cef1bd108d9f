"""A signal's receiver cannot harm the send, or the caller's transaction."""

import pytest
from celery.exceptions import SoftTimeLimitExceeded
from django.contrib.auth.models import Group
from django.db import transaction

from django_idemmail import signals
from tests.host.support import assert_history, sql
from tests.support.mail import message, send

pytestmark = pytest.mark.django_db(transaction=True)


@pytest.fixture
def connect():
    connected = []

    def add(signal, receiver):
        connected.append((signal, receiver))
        signal.connect(receiver)

    yield add
    for signal, receiver in connected:
        signal.disconnect(receiver)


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
    assert f"Error calling {receiver.__name__}" in caplog.text
    assert_history(sent=1, failed=1)


@pytest.mark.parametrize("rolls_back", [False, True])
def test_a_receivers_writes_are_part_of_the_callers_transaction(smtp, connect, rolls_back):
    connect(signals.email_sent, lambda **kwargs: Group.objects.create(name="Told"))
    with transaction.atomic():
        send()
        transaction.set_rollback(rolls_back)
    assert Group.objects.exists() is not rolls_back
    assert_history(sent=1)


def test_a_time_limit_in_a_receiver_reaches_the_task(smtp, connect):
    def slow(**kwargs):
        raise SoftTimeLimitExceeded

    connect(signals.email_sent, slow)
    with pytest.raises(SoftTimeLimitExceeded):
        send(key="k")
    assert (send(key="k").replayed, smtp.subjects) == (True, ["Receipt"])
