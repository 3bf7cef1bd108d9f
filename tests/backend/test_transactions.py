from contextlib import contextmanager, nullcontext, suppress

import pytest
from django.db import DatabaseError, connection, transaction
from django.http import HttpResponse
from django.urls import path

from django_idemmail import idempotency_scope
from django_idemmail.exceptions import IdempotencyConflict, IdempotencyUnavailable
from django_idemmail.models import Email, IdempotencyKey, Workspace
from tests.support.mail import deliver, message, send
from tests.support.transactions import autocommit_off

committing = pytest.mark.django_db(transaction=True)


def checkout(request):
    send(key="order-1")
    send("Login code")
    return HttpResponse()


urlpatterns = [path("checkout/", checkout)]


@contextmanager
def rolled_back():
    with transaction.atomic():
        yield
        transaction.set_rollback(True)


@committing
def test_a_named_email_is_claimed_and_sent_after_the_commit(smtp):
    receipt = message(key="k")
    with transaction.atomic():
        assert receipt.send() == 1
        assert receipt.idemmail_status.status == "queued"
        assert not IdempotencyKey.objects.exists()
        assert not smtp.connections
    assert receipt.idemmail_status.status == "sent"
    assert send(key="k").replayed
    assert len(smtp.received) == 1


@committing
@pytest.mark.parametrize(("delivery", "key"), [("inline", "k"), ("worker", None)])
def test_a_rollback_sends_nothing(smtp, configure, delivery, key):
    configure(DELIVERY=delivery)
    with rolled_back():
        send(key=key)
    with transaction.atomic(), rolled_back():
        send(key=key)
    deliver()
    assert not Email.objects.exists()
    assert not send(key=key).replayed


@committing
def test_a_scope_block_may_retry_a_rollback_with_a_new_rendering(smtp):
    with idempotency_scope(order=1):
        with rolled_back():
            send(body="token 1")
        with transaction.atomic():
            send(body="token 2")
            with pytest.raises(IdempotencyConflict):
                message(body="token 3").send()
        with pytest.raises(IdempotencyConflict):
            message(body="token 4").send()
    assert [mail.message.get_content().strip() for mail in smtp.received] == ["token 2"]


@committing
@pytest.mark.parametrize("around_retry", [transaction.atomic, nullcontext])
def test_a_scope_block_still_conflicts_after_an_exact_retry_of_a_rollback(smtp, around_retry):
    with idempotency_scope(order=1):
        with rolled_back():
            send(body="first")
        with around_retry():
            send(body="first")
            with rolled_back():
                send(body="first")
            with pytest.raises(IdempotencyConflict):
                message(body="second").send()
    assert [mail.message.get_content().strip() for mail in smtp.received] == ["first"]


@committing
def test_a_finished_key_replays_or_conflicts_at_once(smtp):
    send(key="k")
    with transaction.atomic():
        assert send(key="k").replayed
        with pytest.raises(IdempotencyConflict):
            message("Other", key="k").send()
        Workspace.objects.create(name="still usable")
    assert Email.objects.get().repeats == 1


@committing
def test_twins_in_one_transaction_give_one_email(smtp):
    first, twin, impostor = message(key="k"), message(key="k"), message("Other", key="k")
    with transaction.atomic():
        for each in (first, twin, impostor):
            each.send()
    assert smtp.subjects == ["Receipt"]
    assert (twin.idemmail_status.id, twin.idemmail_status.replayed) == (
        first.idemmail_status.id,
        True,
    )
    refused = Email.objects.get(subject="Other")
    assert refused.status == impostor.idemmail_status.status == "failed"
    assert "other recipients or another subject" in refused.events.get().detail
    assert send(key="k").replayed


@committing
def test_a_failure_after_the_commit_is_logged_and_taken_over(smtp, caplog, travel):
    smtp.fail("DOT", "451 later", times=4)
    with transaction.atomic():
        send(key="k")
    assert [record.levelname for record in caplog.records] == ["ERROR"]
    assert send(key="k").status == "queued"
    travel(61)
    deliver()
    assert len(smtp.received) == 1


@committing
def test_mail_whose_commit_hook_was_skipped_is_found(smtp):
    with suppress(ZeroDivisionError), transaction.atomic():
        transaction.on_commit(lambda: 1 / 0)
        send(key="k")
        send(key="k")
    assert not smtp.received
    deliver()
    assert len(smtp.received) == Email.objects.count() == 1


@committing
def test_mail_from_a_manual_transaction_is_found(smtp):
    with autocommit_off():
        send("Dropped", key="rolled-back")
        transaction.rollback()
        send(key="k")
        transaction.commit()
    deliver()
    assert smtp.subjects == ["Receipt"]


@committing
@pytest.mark.parametrize("fields", [{}, {"key": "k", "send_immediately": True}])
def test_mail_that_goes_at_once_keeps_its_key_over_a_rollback(smtp, fields):
    with rolled_back():
        assert send(**fields).status == "sent"
        assert len(smtp.received) == 1
    assert send(**fields).replayed
    assert Email.objects.values_list("status", "repeats").get() == ("sent", 1)


@committing
def test_a_broken_transaction_stops_only_named_mail(smtp):
    with transaction.atomic():
        Workspace.objects.create(name="twice")
        with suppress(DatabaseError):
            Workspace.objects.create(name="twice")
        assert send().status == "sent"
        with pytest.raises(IdempotencyUnavailable):
            message(key="k").send()
    assert len(smtp.received) == 1


@committing
def test_atomic_requests_send_once_and_strand_nothing(smtp, client, override, monkeypatch):
    override(ROOT_URLCONF=__name__)
    monkeypatch.setitem(connection.settings_dict, "ATOMIC_REQUESTS", True)
    for _ in range(2):
        assert client.get("/checkout/").status_code == 200
    assert smtp.subjects == ["Login code", "Receipt"]
    assert not Email.objects.exclude(status="sent").exists()


@pytest.mark.django_db
def test_a_test_cases_transaction_does_not_count_and_nothing_leaks_from_it(smtp):
    assert send(key="k").status == "sent"
    with rolled_back():
        send("Guessed")
    assert [email.subject for email in Email.objects.all()] == ["Receipt"]
