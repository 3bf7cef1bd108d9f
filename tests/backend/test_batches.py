import threading

import pytest
from django.db import connection as database

from django_idemmail import idempotency_scope, signals
from django_idemmail.exceptions import DeliveryFailed, InvalidIdempotencyKey
from django_idemmail.models import Email
from tests.support.mail import connection, mail_settings, message

pytestmark = pytest.mark.django_db


def digest(count):
    return [message(f"Digest {n}", to=[f"user{n}@example.com"]) for n in range(count)]


def test_each_message_is_settled_alone_and_the_error_comes_at_the_end(smtp):
    smtp.fail("RCPT", "550 no", matching="user1@")
    messages = digest(10)
    messages[4].idempotency_key = "not\nvalid"
    with pytest.raises(InvalidIdempotencyKey) as raised:
        connection().send_messages(iter(messages))
    assert raised.value.__notes__ == ["2 messages of this batch met an error."]
    assert len(smtp.received) == 8
    assert messages[1].idemmail_status.status == "failed"
    assert messages[9].idemmail_status.status == "sent"


def test_after_refusals_a_retry_sends_just_the_rest(smtp):
    for n in range(10, 20):
        smtp.fail("DOT", "451 later", matching=f"user{n}@", times=4)
    with idempotency_scope(digest="monday"), pytest.raises(DeliveryFailed, match="later"):
        connection().send_messages(digest(20))
    assert len(smtp.received) == 10
    with idempotency_scope(digest="monday"):
        assert connection().send_messages(digest(20)) == 20
    assert sorted(smtp.subjects) == sorted(f"Digest {n}" for n in range(20))


def test_twins_in_one_batch_give_one_email(smtp):
    twins = [message(key="k") for _ in range(3)]
    assert connection().send_messages(twins) == 3
    assert [twin.idemmail_status.replayed for twin in twins] == [False, True, True]
    assert len(smtp.received) == 1


def test_a_batch_uses_its_connections_and_no_more(smtp, configure):
    configure(CONNECTIONS=3)
    together = threading.Barrier(3)
    smtp.fail("DOT", times=3, before=lambda: together.wait(30))
    assert connection().send_messages(digest(30)) == 30
    assert smtp.connections == 3


def test_a_batch_makes_do_with_fewer_connections(start_smtp, override, configure):
    server = start_smtp(most_connections=2, latency=0.01)
    override(**mail_settings(host=server.host, port=server.port))
    configure(RETRY=False)
    assert connection().send_messages(digest(30)) == 30
    assert len(server.received) == 30


def test_a_batch_does_not_hammer_a_server_with_a_wrong_password(start_smtp, override, configure):
    server = start_smtp(login=("ann", "right"))
    override(**mail_settings(host=server.host, port=server.port, username="ann", password="wrong"))
    with pytest.raises(DeliveryFailed, match="535"):
        connection().send_messages(digest(40))
    assert server.connections <= 5
    assert Email.objects.filter(status="failed", events__kind="denied").count() == 40


def test_sql_and_signals_stay_on_the_calling_thread(smtp):
    threads = []

    def receiver(**kwargs):
        threads.append(threading.current_thread())

    signals.email_sent.connect(receiver)
    try:
        connection().send_messages(digest(12))
    finally:
        signals.email_sent.disconnect(receiver)
    assert threads == [threading.current_thread()] * 12
    # Only this connection can see rows of the test's own transaction.
    assert database.in_atomic_block
    assert Email.objects.filter(status="sent").count() == 12


def test_an_interrupt_leaves_every_started_email_settled(smtp):
    messages = digest(20)
    messages[10].recipients = lambda: (_ for _ in ()).throw(KeyboardInterrupt)
    with pytest.raises(KeyboardInterrupt):
        connection().send_messages(messages)
    statuses = dict(Email.objects.values_list("subject", "status"))
    assert {subject for subject in statuses if statuses[subject] != "failed"} == set(smtp.subjects)
    assert set(statuses.values()) <= {"sent", "failed"}
    assert statuses.keys() >= {one.subject for one in messages[:5]}
    assert connection().send_messages(digest(20)) == 20
    assert sorted(smtp.subjects) == sorted(one.subject for one in messages)
