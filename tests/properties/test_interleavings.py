"""Orders of events that chance seldom finds, each brought about on purpose."""

import pytest
from django.db import connection

from django_idemmail import clock
from django_idemmail.conf import config
from django_idemmail.database import Contended, Database
from django_idemmail.delivery import claims, lapses
from django_idemmail.models import Email
from tests.support.mail import deliver, send

pytestmark = pytest.mark.django_db(transaction=True)


@pytest.fixture
def lapse(travel):
    """For the mail server's thread: the owner is slow, and a worker takes it for dead."""

    def run():
        travel(config().lock_timeout + 1)
        lapses.lapse(Database(), list(Email.objects.values_list("pk", flat=True)))
        connection.close()

    return run


def test_a_recipient_refused_for_now_is_retried_though_the_lock_lapsed(smtp, lapse, travel):
    smtp.fail("RCPT", "451 later", matching="bob")
    smtp.fail("DOT", before=lapse)
    send(to=["ann@example.com", "bob@example.com"], key="order-1")
    travel(clock.HOUR)
    deliver()
    assert [one.recipients for one in smtp.received] == [["ann@example.com"], ["bob@example.com"]]


def test_a_key_does_not_expire_once_its_lapsed_email_is_back_in_the_queue(
    smtp, configure, lapse, travel
):
    configure(DELIVERY="worker", RETRY=False)
    send()
    smtp.fail("DOT", "451 later", before=lapse)
    deliver()
    assert Email.objects.get().status == "queued"
    travel(config().content_window + 1)
    assert send().replayed


def test_a_contested_key_does_not_stop_the_worker(smtp, configure, monkeypatch):
    configure(DELIVERY="worker")
    contested = send("Contested")
    send("Other")
    Email.objects.filter(pk=contested.id).update(unclaimed_keys=[[contested.key, "content"]])

    def keeps_changing_hands(*args):
        raise Contended

    monkeypatch.setattr(claims, "claim", keeps_changing_hands)
    deliver()
    assert smtp.subjects == ["Other"]
    assert Email.objects.get(pk=contested.id).status == "queued"
