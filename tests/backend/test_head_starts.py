"""An email asks its server while its claim is made, or behind another email's final dot."""

import threading
import uuid

import pytest
from django.db import connection as database
from django.db import transaction

from django_idemmail import suppress
from django_idemmail.accept import intake
from django_idemmail.delivery import claims, records
from django_idemmail.exceptions import (
    DeliveryError,
    DeliveryFailed,
    DeliveryUnknown,
    RecipientBlocked,
)
from django_idemmail.models import Email, IdempotencyKey
from django_idemmail.signals import email_sent
from django_idemmail.transports import retry
from django_idemmail.transports.smtp import pool
from example_project import smtp_server
from example_project.smtp_server import DROP
from tests.delivery.support import ALWAYS, Gate, queue_many, statuses
from tests.support.mail import DJANGO_SMTP, connection, deliver, message, send, smtp_service
from tests.support.processes import wait_until

pytestmark = pytest.mark.django_db


def digest(count, **fields):
    return [message(f"Digest {n}", to=[f"user{n}@example.com"], **fields) for n in range(count)]


def before_call(monkeypatch, owner, name, hook):
    original = getattr(owner, name)

    def hooked(*args, **kwargs):
        hook(*args)
        return original(*args, **kwargs)

    monkeypatch.setattr(owner, name, hooked)


def test_the_envelope_leaves_before_the_claim_and_the_content_after_it(smtp, monkeypatch):
    send("Warm-up")
    content = []
    smtp.fail("DOT", before=lambda: content.append(None))

    def has_asked(*args):
        wait_until(lambda: smtp.commands.count("DATA") == 2, 5)
        assert not content

    before_call(monkeypatch, claims, "claim", has_asked)
    assert (send().status, smtp.connections) == ("sent", 1)


def test_a_new_connection_opens_meanwhile_and_hears_of_no_email(smtp, monkeypatch):
    def has_connected(*args):
        wait_until(lambda: smtp.commands, 5)
        assert [command[:4] for command in smtp.commands] == ["ehlo"]

    before_call(monkeypatch, claims, "claim", has_connected)
    assert (send().status, smtp.connections) == ("sent", 1)


@pytest.mark.parametrize("warm", [False, True])
def test_a_claim_that_is_lost_after_the_look_sends_nothing(
    smtp, monkeypatch, transactional_db, warm
):
    def twin(*args):
        monkeypatch.undo()
        assert not send(key="k").replayed

    if warm:
        send("Warm-up")
    before_call(monkeypatch, intake, "accept", twin)
    assert send(key="k").replayed
    assert send("Next").status == "sent"
    assert smtp.subjects[warm:] == ["Receipt", "Next"]
    assert Email.objects.count() == 2 + warm


def test_a_replay_and_a_suppressed_address_do_not_reach_the_server(smtp):
    send(key="k")
    suppress("bob@example.com")
    before = list(smtp.commands)
    assert send(key="k").replayed
    with pytest.raises(RecipientBlocked):
        send(to=["bob@example.com"])
    assert smtp.commands == before


def test_a_kept_connection_that_has_gone_is_replaced(smtp):
    send("First")
    smtp.drop_connections()
    send("Second")
    assert smtp.subjects == ["First", "Second"]
    assert list(Email.objects.values_list("attempts", flat=True)) == [1, 1]


def test_a_process_that_may_start_no_thread_connects_by_itself(smtp, monkeypatch):
    start = threading.Thread.start

    def refuse(thread):
        if thread.name.startswith("idemmail"):
            raise RuntimeError("can't start new thread")
        start(thread)

    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert send().status == "sent"
    assert connection().send_messages(digest(12)) == 12
    assert len(set(smtp.subjects)) == len(smtp.received) == 13


def test_named_mail_whose_twin_commits_first_is_a_replay(smtp, transactional_db):
    send("Warm-up")
    first, second = message(key="k"), message(key="k")
    with transaction.atomic():
        first.send()
        second.send()
    assert (first.idemmail_status.replayed, second.idemmail_status.replayed) == (False, True)
    assert smtp.commands.count("DATA") == len(smtp.received) == 2


@pytest.mark.parametrize("delivery", ["inline", "worker"])
def test_n_emails_take_about_n_round_trips(smtp, configure, delivery):
    configure(CONNECTIONS=1, DELIVERY=delivery)
    smtp.latency = 0.01
    subjects = queue_many(30)
    deliver()
    assert smtp.subjects == subjects
    assert smtp.round_trips <= 40  # It is 62 with two for each email.
    assert set(Email.objects.values_list("status", "attempts")) == {("sent", 1)}
    assert not IdempotencyKey.objects.filter(expires_at=None).exists()


def test_nothing_follows_the_dot_without_pipelining(smtp, configure):
    configure(CONNECTIONS=1)
    smtp.pipelining = False
    queue_many(10)
    assert smtp.round_trips == 2 + 10 * 4


@pytest.mark.parametrize(
    ("stage", "reply", "status", "error"),
    [
        ("DOT", "554 5.6.0 no", "failed", DeliveryFailed),
        ("DOT", DROP, "unknown", DeliveryUnknown),
        ("RCPT", "550 5.1.1 no such user", "failed", DeliveryFailed),
    ],
)
def test_one_email_s_end_is_not_its_neighbours(smtp, configure, stage, reply, status, error):
    configure(CONNECTIONS=1)
    smtp.latency = 0.005
    smtp.fail(stage, reply, matching="user5@")
    messages = digest(10)
    with pytest.raises(error):
        connection().send_messages(messages)
    assert messages.pop(5).idemmail_status.status == status
    assert [(one.message["Subject"], one.recipients) for one in smtp.received] == [
        (one.subject, one.to) for one in messages
    ]
    assert set(Email.objects.values_list("attempts", flat=True)) == {1}


@pytest.mark.parametrize("reply", ["421 too many messages", DROP])
def test_a_server_that_ends_the_session_after_a_dot_casts_no_doubt(smtp, configure, reply):
    configure(CONNECTIONS=1)
    smtp.latency = 0.005
    smtp.fail("DOT", matching="user4@", before=lambda: smtp.fail("MAIL", reply))
    assert connection().send_messages(digest(10)) == 10
    assert (statuses(), len(smtp.received), smtp.connections) == ({"sent": 10}, 10, 2)


def test_a_connection_is_retired_by_age_in_mid_batch(smtp, configure, monkeypatch):
    configure(CONNECTIONS=1)
    smtp.latency = 0.005

    def grow_old(*args):
        monkeypatch.setattr(pool.Session, "retired", True)

    before_call(monkeypatch, records, "results", grow_old)
    queue_many(10)
    assert len(smtp.received) == 10
    assert smtp.round_trips >= 2 + 10 * 2 - 1


def test_a_connection_has_one_email_in_doubt_at_most(smtp, configure, monkeypatch):
    configure(CONNECTIONS=2)
    in_doubt = []

    def count(db, jobs, *rest):
        in_doubt.append(Email.objects.filter(status="sending").count() + len(jobs))

    before_call(monkeypatch, records, "point_of_no_return", count)
    queue_many(60)
    assert max(in_doubt) <= 2
    assert smtp.peak_connections <= 2


def test_one_write_for_several_passes_over_an_email_that_was_taken(smtp, configure, monkeypatch):
    configure(DELIVERY="worker")
    smtp.latency = 0.005
    subjects, taken = queue_many(60), []

    def take_one(db, jobs, *rest):
        if len(jobs) > 1 and not taken:
            taken.append(jobs[-1].email.subject)
            Email.objects.filter(pk=jobs[-1].email.pk).update(token=uuid.uuid4())
        threading.Event().wait(0.01)  # So that several are ready next time.

    before_call(monkeypatch, records, "point_of_no_return", take_one)
    deliver()
    assert sorted([*smtp.subjects, *taken]) == subjects
    assert statuses() == {"sent": 59, "queued": 1}
    assert IdempotencyKey.objects.get(expires_at=None).email.subject == taken[0]


def test_emails_that_are_recorded_together_keep_their_own_ids(smtp, configure, monkeypatch):
    configure(DELIVERY="worker")
    subjects = queue_many(40)
    for number, subject in enumerate(subjects):
        smtp.fail("DOT", f"250 Ok: queued as ID{number:03}", matching=subject)
    before_call(monkeypatch, records, "results", lambda *args: threading.Event().wait(0.01))
    statements = []
    with database.execute_wrapper(
        lambda run, sql, *rest: statements.append(sql) or run(sql, *rest)
    ):
        deliver()
    assert any("provider_id = CASE id" in sql for sql in statements)
    assert dict(Email.objects.values_list("subject", "provider_id")) == {
        subject: f"ID{number:03}" for number, subject in enumerate(subjects)
    }
    assert not Email.objects.filter(sent_at=None).exists()


@pytest.fixture
def gate():
    yield (gate := Gate())
    gate.open()


@pytest.mark.parametrize("connections", [1, 4])
def test_a_receiver_may_send_in_a_batch_at_a_server_with_one_slot(
    smtp, configure, monkeypatch, connections
):
    monkeypatch.setattr(retry, "LONGEST_BUSY_WAIT", 1)  # It is 12 seconds.
    configure(CONNECTIONS=connections)
    smtp.most_connections, smtp.latency = 1, 0.005
    sent = []

    def tell_the_office(result, **kwargs):
        sent.append(result)
        if len(sent) == 8:
            send("Eight have gone", to=["office@example.com"])

    email_sent.connect(tell_the_office)
    try:
        connection().send_messages(digest(20))
    finally:
        email_sent.disconnect(tell_the_office)
    assert statuses() == {"sent": 21}


def test_a_server_that_goes_silent_after_a_dot_costs_one_timeout(
    smtp, configure, monkeypatch, gate
):
    on_data = smtp_server._Session.on_data

    def answer_the_dot_at_once(session, line):
        on_data(session, line)
        session.flush()

    monkeypatch.setattr(smtp_server._Session, "on_data", answer_the_dot_at_once)
    configure(CONNECTIONS=1, TIMEOUT=0.3)
    smtp.latency = 0.005
    smtp.fail("DOT", matching="user4@", before=lambda: smtp.fail("MAIL", times=ALWAYS, before=gate))
    with pytest.raises(DeliveryError):
        connection().send_messages(digest(10))
    assert (len(smtp.received), len(gate.arrivals)) == (5, 1)


def test_another_packages_backend_has_one_email_under_way_at_a_time(smtp, configure, monkeypatch):
    """A failure closes that backend, and an attempt that had begun on it would lose its key."""
    service = smtp_service(smtp, backend=DJANGO_SMTP)
    configure(DELIVERY="worker", SERVICES=[service])
    monkeypatch.setattr(retry.Retries, "_delay", lambda *args: 0.2)
    subjects, together = queue_many(4), []
    smtp.fail("DOT", "451 try later", times=3)
    smtp.fail("DOT", before=lambda: threading.Event().wait(0.3))  # All three retries fall due.
    before_call(
        monkeypatch, records, "point_of_no_return", lambda _, jobs, *a: together.append(jobs)
    )
    deliver()
    assert sorted(smtp.subjects) == subjects
    assert set(map(len, together)) == {1}
