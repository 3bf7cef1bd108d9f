import pytest
from django.db import transaction

from django_idemmail import clock
from django_idemmail.delivery import decisions
from django_idemmail.exceptions import IdempotencyConflict
from django_idemmail.models import Email, Event, IdempotencyKey
from tests.admin.support import failed, held, stored, unknown
from tests.support.factories import EmailFactory, KeyFactory
from tests.support.mail import deliver, send, smtp_service

pytestmark = pytest.mark.django_db


def status(email):
    return Email.objects.get(pk=email.pk).status


def test_a_resend_keeps_the_message_id_and_claims_the_key_again(smtp):
    email = failed(smtp, key="order-1")
    assert decisions.resend(email, "ann")
    assert send(key="order-1").replayed
    assert [one.message["Message-ID"] for one in smtp.received] == [email.message_id]


def test_a_retry_replays_while_the_resend_waits_in_the_queue(smtp, configure):
    email = failed(smtp, key="order-1")
    configure(DELIVERY="worker")
    decisions.resend(email, "ann")
    assert send(key="order-1").id == email.pk
    deliver()
    assert len(smtp.received) == 1


@pytest.mark.parametrize("later", [0, 2 * clock.DAY], ids=["key held", "key expired"])
@pytest.mark.parametrize("retry", [lambda smtp, **key: stored(**key), unknown])
def test_a_resend_does_not_duplicate_a_retry(smtp, travel, later, retry):
    email = failed(smtp, key="order-1")
    retry(smtp, key="order-1")
    travel(later)
    with pytest.raises(IdempotencyConflict):
        decisions.resend(email, "ann")
    assert status(email) == "failed"
    assert len(smtp.received) == 1
    assert not IdempotencyKey.objects.filter(email=email).exists()


def test_of_two_failures_under_one_key_only_one_can_be_resent(smtp, travel):
    first, second = failed(smtp, key="order-1"), failed(smtp, key="order-1")
    assert decisions.resend(first, "ann")
    travel(2 * clock.DAY)
    with pytest.raises(IdempotencyConflict):
        decisions.resend(second, "ann")
    assert len(smtp.received) == 1


def test_an_earlier_use_of_the_key_does_not_stop_a_resend(smtp, travel):
    send(key="daily")
    travel(2 * clock.DAY)
    assert decisions.resend(failed(smtp, key="daily"), "ann")
    assert len(smtp.received) == 2


def test_a_second_click_does_nothing_even_if_the_resend_is_unknown_too(smtp):
    email = unknown(smtp, key="order-1")
    smtp.lose_reply()
    assert decisions.resend(email, "ann")
    assert status(email) == "unknown"
    assert not decisions.resend(email, "ann")
    assert len(smtp.received) == 2


def test_doubt_outlives_a_rejected_resend(smtp):
    email = unknown(smtp, key="order-1")
    smtp.fail("DOT", "554 no")
    decisions.resend(email, "ann")
    assert status(email) == "unknown"
    assert send(key="order-1").replayed


def test_a_resend_finds_another_service_if_its_own_is_gone(smtp, start_smtp, configure):
    email, successor = unknown(smtp), start_smtp()
    configure(SERVICES=[smtp_service(successor, "successor")])
    assert decisions.resend(email, "ann")
    assert len(successor.received) == 1


def test_expired_content_is_not_resent(smtp, travel):
    email = failed(smtp)
    travel(8 * clock.DAY)
    assert not decisions.resend(email, "ann")


def test_mail_without_a_key_can_be_resent(smtp):
    assert decisions.resend(failed(smtp, key=False), "ann")
    assert len(smtp.received) == 1


def test_racing_resends_send_once(smtp, processes):
    failed(smtp, key="order-1")
    code = """
        from django_idemmail.delivery import decisions
        from django_idemmail.models import Email
        print(decisions.resend(Email.objects.get(), "ann"))
    """
    assert sorted(processes.race(code, 3)) == ["False", "False", "True"]
    assert len(smtp.received) == 1


def test_marking_as_sent_erases_the_content_and_keeps_the_key(smtp):
    email = unknown(smtp, key="order-1")
    assert decisions.mark_sent(email, "ann")
    assert not decisions.mark_sent(email, "ann")
    marked = Email.objects.get()
    assert (marked.status, marked.content, marked.sent_at) == ("sent", None, email.doubted_at)
    assert send(key="order-1").replayed


def test_marking_as_sent_does_not_bring_expired_content_back(smtp, configure, travel):
    configure(KEEP_CONTENT=clock.DAY)
    email = unknown(smtp)
    travel(31 * clock.DAY)
    assert decisions.mark_sent(email, "ann")
    assert Email.objects.get().content is None


def test_a_canceled_email_is_not_sent_nor_is_its_retry(smtp, configure):
    configure(DELIVERY="worker")
    email = stored(key="order-1")
    assert decisions.cancel(email, "ann")
    assert not decisions.cancel(email, "ann")
    assert send(key="order-1").status == "canceled"
    deliver()
    assert smtp.received == []


def test_canceling_keeps_a_key_that_was_yet_to_be_claimed(smtp):
    with transaction.atomic():  # The test's own transaction keeps the commit hook from running.
        email = stored(key="order-1")
    assert email.unclaimed_keys
    assert decisions.cancel(email, "ann")
    assert send(key="order-1").replayed
    assert smtp.received == []


def test_mail_in_doubt_cannot_be_canceled():
    assert not decisions.cancel(EmailFactory(status="queued", doubted_at=clock.now()), "ann")


def test_rescheduling_moves_only_scheduled_mail(smtp):
    when = clock.after(clock.DAY)
    email = EmailFactory(status="scheduled", due_at=clock.after(60))
    assert decisions.reschedule(email, when)
    assert Email.objects.get().due_at == when
    assert not decisions.reschedule(EmailFactory(status="queued"), when)


def test_a_release_acts_once_though_the_mail_is_held_again(smtp, transactional_db):
    email = held(smtp)
    assert decisions.release(email, "ann")
    assert status(email) == "held"
    assert not decisions.release(email, "ann")
    smtp.recover()
    assert decisions.release(Email.objects.get(), "ann")
    assert status(email) == "sent"
    assert email.events.filter(kind=Event.Kind.RELEASED).count() == 2


def test_a_released_key_sends_again_and_its_successor_is_safe(smtp):
    send(key="order-1")
    key = IdempotencyKey.objects.get()
    assert decisions.release_key(key)
    assert not send(key="order-1").replayed
    assert not decisions.release_key(key)


@pytest.mark.parametrize(
    "fields",
    [{"expires_at": None}, {"email": None}, {"response": b"{}", "email__status": "scheduled"}],
    ids=["email under way", "request under way", "API email under way"],
)
def test_a_key_in_use_is_not_released(fields):
    assert not decisions.release_key(KeyFactory(**fields))
    assert IdempotencyKey.objects.exists()


def test_closing_as_not_sent_leaves_what_some_recipients_got(smtp):
    refused = {"bob@example.com": [452, "full"]}
    times = dict.fromkeys(["sent_at", "doubted_at"], clock.now())
    email = EmailFactory(status="unknown", refused=refused, pending=list(refused), **times)
    assert decisions.mark_not_sent(email, "ann")
    assert not decisions.mark_not_sent(email, "ann")
    assert Email.objects.values_list("status", "refused", "pending").get() == (
        "sent",
        refused,
        None,
    )
