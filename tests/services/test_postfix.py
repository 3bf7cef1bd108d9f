"""A real mail server's limits, refusals and queue ids."""

import smtplib
from contextlib import ExitStack

import pytest

from django_idemmail.exceptions import DeliveryFailed
from django_idemmail.models import Email, Outage
from tests.delivery.support import after_a_pass, queued, statuses
from tests.support.mail import (
    DJANGO_SMTP,
    SMTP,
    connection,
    deliver,
    mail_settings,
    message,
    send,
    smtp_service,
)
from tests.support.postfix import BOUNCING_DOMAIN, Postfix

pytestmark = [pytest.mark.mta, pytest.mark.django_db]
CROWD = [f"user{number:02}@example.com" for number in range(40)]
either_backend = pytest.mark.parametrize("backend", [SMTP, DJANGO_SMTP], ids=["ours", "djangos"])


@pytest.fixture
def start(override, configure):
    with ExitStack() as stack:

        def start(backend=SMTP, **settings):
            server = stack.enter_context(Postfix(**settings))
            override(**mail_settings())
            configure(SERVICES=[smtp_service(server, backend=backend)])
            return server

        yield start


def test_the_queue_id_is_kept(start):
    postfix = start()
    send(body=".\n.dot")
    (copy,) = postfix.delivered(1)
    email = Email.objects.get()
    assert f"{email.provider_id}: message-id={email.message_id}" in postfix.log
    assert copy.get_content().splitlines() == [".", ".dot"]


@either_backend
def test_a_recipient_limit(start, backend):
    postfix = start(backend, smtpd_recipient_limit=5)
    send(to=CROWD)
    assert sorted(copy["Delivered-To"] for copy in postfix.delivered(40)) == CROWD
    assert Email.objects.get().pending is None


def test_a_recipient_limit_that_ends_the_session(start):
    limits = {"smtpd_recipient_overshoot_limit": 1, "smtpd_hard_error_limit": 3}
    postfix = start(smtpd_recipient_limit=5, **limits)
    send(to=CROWD)
    assert sorted(copy["Delivered-To"] for copy in postfix.delivered(40)) == CROWD
    assert len(Email.objects.get().provider_id.split()) == 8
    assert "too many errors" in postfix.log


def test_the_next_envelope_follows_the_dot(start):
    postfix = start(smtpd_forbid_unauth_pipelining="yes")
    batch = [message(str(n), body=".\n.dot") for n in range(60)]
    batch[30].to = ["ann@elsewhere.example"]
    with pytest.raises(DeliveryFailed):
        connection().send_messages(batch)
    assert sorted(int(copy["Subject"]) for copy in postfix.delivered(59)) == [
        n for n in range(60) if n != 30
    ]
    assert statuses() == {"sent": 59, "failed": 1}
    for email in Email.objects.filter(status="sent"):
        assert f"{email.provider_id}: message-id={email.message_id}" in postfix.log
    assert "improper command pipelining" not in postfix.log


def test_a_slow_check_of_the_next_recipient_only_delays_the_answer(start, configure):
    slow = "check_recipient_access inline:{ {user05@example.com = sleep 2} }"
    start(smtpd_recipient_restrictions=slow)
    configure(CONNECTIONS=1, TIMEOUT=1)
    assert connection().send_messages([message(to=[one]) for one in CROWD[:10]]) == 10
    assert statuses() == {"sent": 10}


def test_a_connection_limit(start):
    postfix = start(smtpd_client_connection_count_limit=2)
    assert connection().send_messages([message(str(n)) for n in range(30)]) == 30
    assert sorted(int(copy["Subject"]) for copy in postfix.delivered(30)) == list(range(30))
    assert "Connection concurrency limit exceeded" in postfix.log


@either_backend
@pytest.mark.parametrize(
    "settings",
    [
        {"virtual_mailbox_domains": BOUNCING_DOMAIN},
        {"smtpd_client_restrictions": "reject"},
        {"smtpd_tls_security_level": "encrypt"},
    ],
    ids=["relaying denied", "client rejected", "530"],
)
def test_a_refusal_of_this_client_holds_the_queue(start, configure, backend, settings):
    start(backend, **settings)
    configure(DELIVERY="worker")
    for recipient in CROWD[:8]:
        queued(to=[recipient])
    deliver()
    assert statuses() == {"held": 8}


@either_backend
def test_a_policy_that_refuses_everyone_does_not_use_up_the_queue(start, configure, backend):
    start(backend, smtpd_recipient_restrictions="reject")
    configure(DELIVERY="worker", CONNECTIONS=1)
    for recipient in CROWD[:8]:
        queued(to=[recipient])
    deliver()
    assert statuses() == {"failed": 2, "held": 6}


@either_backend
def test_unknown_users_are_no_outage(start, configure, backend):
    known = "inline:{ann@example.com=inbox/}"
    postfix = start(backend, virtual_mailbox_maps=known, smtpd_reject_unlisted_recipient="yes")
    configure(DELIVERY="worker")
    for recipient in CROWD[:5]:
        assert after_a_pass(to=[recipient]).status == "failed"
    assert list(after_a_pass(cc=[CROWD[0]]).refused) == [CROWD[0]]
    assert (len(postfix.delivered(1)), Outage.objects.count()) == (1, 0)


def test_a_message_that_is_too_large_fails_alone(start):
    start(message_size_limit=10_000)
    with pytest.raises(smtplib.SMTPSenderRefused, match="552") as raised:
        message(body="word " * 4000).send()
    assert isinstance(raised.value, DeliveryFailed)
    assert (send().status, Outage.objects.count()) == ("sent", 0)
