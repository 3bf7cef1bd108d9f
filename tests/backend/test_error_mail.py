import logging

import pytest
from django.core import mail
from django.utils.log import AdminEmailHandler

from django_idemmail import signals
from django_idemmail.exceptions import DeliveryFailed
from django_idemmail.models import Email
from tests.support.mail import message, send


@pytest.fixture
def mail_errors(admins):
    handler = AdminEmailHandler()
    handler.setLevel(logging.WARNING)
    logging.root.addHandler(handler)
    yield
    logging.root.removeHandler(handler)


def test_error_mail_needs_no_database_and_is_never_queued_or_held_back(
    smtp, configure, mail_errors
):
    configure(DELIVERY="worker")
    for _ in range(2):
        logging.getLogger("shop").error("Out of stock")
    assert smtp.subjects == ["[Django] ERROR: Out of stock"] * 2


def test_mail_admins_leaves_while_the_database_is_down(smtp, admins, store_down, transactional_db):
    with store_down():
        mail.mail_admins("Database down", "Help")
    assert smtp.subjects == ["[Django] Database down"]


def test_error_mail_gets_one_attempt_and_does_not_raise(smtp, mail_errors):
    smtp.fail("DOT", "451 later")
    logging.getLogger("shop").error("Out of stock")
    assert smtp.commands.count("DATA") == 1


@pytest.mark.django_db
def test_a_failure_that_is_logged_by_mail_does_not_recurse(smtp, mail_errors, capsys):
    smtp.fail("DOT", "554 no", times=100)
    with pytest.raises(DeliveryFailed):
        message().send()
    assert smtp.commands.count("DATA") == 2
    assert "set off by sending an error email" in capsys.readouterr().err


@pytest.mark.django_db
def test_a_receiver_may_send_keyed_mail_but_not_for_ever(smtp):
    def follow_up(result, **kwargs):
        send("Follow-up", key=f"after-{result.key}")

    signals.email_sent.connect(follow_up)
    try:
        send(key="k")
    finally:
        signals.email_sent.disconnect(follow_up)
    assert Email.objects.filter(key_label="after-k").exists()
    assert len(smtp.received) <= 4
