"""Each control with each DELIVERY, inside and outside a transaction."""

from contextlib import suppress
from datetime import timedelta

from django.contrib.auth.models import Group
from django.core.management import call_command
from django.utils import timezone

from django_idemmail import FOREVER, cancel, clock, lookup, release_key, resend, send_options
from django_idemmail.exceptions import DeliveryFailed
from django_idemmail.models import Email
from tests.support.mail import deliver, smtp_service


def test_once_ever(post, smtp, travel):
    first = post(key="welcome:7", idempotency_ttl=FOREVER)
    travel(20 * 365 * clock.DAY)
    call_command("purge_idempotency_keys", verbosity=0)
    assert not Email.objects.exists()
    again = post(key="welcome:7", idempotency_ttl=FOREVER)
    assert (again.id, again.status, again.replayed) == (first.id, "sent", True)
    assert (lookup("welcome:7").status, len(smtp.received)) == ("sent", 1)
    assert release_key("welcome:7")
    assert not post(key="welcome:7").replayed


def test_scheduled_mail_waits_and_can_be_canceled_and_resent(post, smtp, travel):
    later = timezone.now() + timedelta(hours=2)
    kept, dropped = (post(key, key=key, send_at=later) for key in ("kept", "dropped"))
    assert (kept.status, cancel(dropped.id), smtp.received) == ("scheduled", True, [])
    assert post("kept", key="kept", send_at=later).replayed
    travel(2 * clock.HOUR)
    deliver()
    assert smtp.subjects == ["kept"]
    assert smtp.received[0].message["Date"].datetime == later.replace(microsecond=0)
    assert (cancel(kept.id), resend(kept.id), resend(dropped.id)) == (False, False, True)
    deliver()
    assert smtp.subjects == ["kept", "dropped"]


def test_nothing_leaves_after_send_by(post, smtp):
    with suppress(DeliveryFailed):
        post(key="late", send_by=timezone.now() - timedelta(seconds=1))
    post("In time", send_by=timezone.now() + timedelta(hours=1))
    assert (smtp.subjects, lookup("late")) == (["In time"], None)
    assert "send_by" in Email.objects.get(status="failed").events.get().detail


def test_the_options_of_a_block_reach_service_and_history(post, smtp, start_smtp, configure):
    bulk, group = start_smtp(), Group.objects.create(name="Readers")
    configure(
        SERVICES=[
            smtp_service(smtp, "main"),
            smtp_service(
                bulk,
                "bulk",
            ),
        ]
    )
    options = {"send_through": "bulk", "send_priority": "high", "about": group}
    with send_options(**options, tags=["news"], metadata={"issue": 7}) as results:
        status = post(key="k", cc=["Bob <bob@example.com>"])
    assert (results, len(bulk.received), smtp.received) == ([status], 1, [])
    email = Email.objects.about(group).to("BOB@example.com").get()
    assert (email.pk, email.priority, email.meta) == (status.id, "high", {"issue": "7"})
    assert [tag.name for tag in email.tags.all()] == ["news"]


def test_staging_redirects(post, smtp, configure):
    configure(REDIRECT_TO="staging@example.com")
    post(key="k", cc=["bob@example.com"], bcc=["cat@example.com"])
    (received,) = smtp.received
    assert (received.recipients, received.message["Cc"]) == (["staging@example.com"], None)
    real = "ann@example.com, bob@example.com, cat@example.com"
    assert received.message["X-Original-Recipients"] == real
    assert Email.objects.to("cat@example.com").get().events.get().kind == "redirected"


def test_a_pace_slows_mail_and_fails_none(post, smtp, configure, travel):
    configure(SERVICES=[smtp_service(smtp) | {"PACE": "1/hour"}])
    with send_options(send_at=timezone.now() + timedelta(minutes=1)):
        post("One")
        post("Two")
    for seconds, arrived in [(61, ["One"]), (600, ["One"]), (3000, ["One", "Two"])]:
        travel(seconds)
        deliver()
        assert smtp.subjects == arrived
