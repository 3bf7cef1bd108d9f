from datetime import UTC, date, datetime, timedelta

import pytest
from django.contrib.auth.models import Group, User
from django.core import mail
from django.core.management import call_command
from django.db import transaction
from django.utils import timezone

from django_idemmail import FOREVER, cancel, clock, resend
from django_idemmail.admin.content import Preview
from django_idemmail.exceptions import IdempotencyConflict, InvalidOption
from django_idemmail.models import Email, IdempotencyKey, Tag
from tests.delivery.support import ALWAYS
from tests.providers.server import Provider
from tests.support.mail import LOCMEM, deliver, message, send, smtp_service

SOON = datetime(2100, 1, 1, tzinfo=UTC)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"send_at": datetime(2100, 1, 1)}, "send_at .* no time zone"),
        ({"send_at": "tomorrow"}, "send_at .* not an ISO 8601"),
        ({"send_at": timedelta(hours=1)}, "send_at .* not a time"),
        ({"send_at": SOON, "tags": {"a"}}, "'tags' cannot be stored"),
        ({"send_at": float("nan")}, "send_at"),
        ({"send_by": datetime(2100, 1, 1)}, "send_by .* no time zone"),
        ({"send_by": "01/02/2100"}, "send_by .* not an ISO 8601"),
        ({"send_at": SOON, "send_by": SOON - timedelta(hours=1)}, "before send_at"),
        ({"send_priority": "urgent"}, "send_priority is 'urgent'"),
        ({"send_through": ["smtp", "gone"]}, "'gone', which is no service. Use 'smtp'"),
        ({"about": Group()}, "Group that has not been saved"),
        ({"about": Email()}, "Email that has not been saved"),
        ({"idempotency_ttl": 0}, "idempotency_ttl"),
        ({"idempotency_ttl": "forever"}, "idempotency_ttl"),
        ({"send_at": SOON, "esp_extra": {"client": object()}}, "can be stored"),
    ],
)
def test_bad_input_names_its_cause_and_stores_nothing(smtp, fields, cause):
    with pytest.raises(InvalidOption, match=cause):
        message(key="k", **fields).send(fail_silently=False)
    assert (Email.objects.count(), IdempotencyKey.objects.count(), smtp.connections) == (0, 0, 0)


FOREIGN = {"about": "our shop", "send_by": "Ann", "send_priority": 3, "send_through": print}


@pytest.mark.parametrize("fields", [FOREIGN, {"tags": "a, b", "metadata": object(), "send_at": []}])
def test_another_packages_attribute_of_the_same_name_fails_no_send(smtp, fields):
    assert (send(**fields).status, len(smtp.received)) == ("sent", 1)


def test_such_an_attribute_still_reaches_a_wrapped_backend(configure):
    configure(SERVICES=[{"BACKEND": LOCMEM}])
    send(about="our shop")
    assert mail.outbox[0].about == "our shop"


@pytest.mark.parametrize(
    "when", [SOON, SOON.timestamp(), date(2100, 1, 1), " 2100-01-01t01:00+01:00 "]
)
def test_send_at_in_any_of_anymails_forms(when):
    assert Email.objects.get(pk=send(send_at=when).id).scheduled_at == SOON


def test_naive_times_are_local_where_the_site_has_no_zones(smtp, override, travel):
    override(USE_TZ=False, TIME_ZONE="Asia/Tokyo")
    send(send_at=datetime.now() + timedelta(hours=1), send_by=datetime.now() + timedelta(hours=2))
    deliver()
    assert not smtp.received
    travel(clock.HOUR)
    deliver()
    assert len(smtp.received) == 1


def test_a_service_that_schedules_is_given_the_time(configure):
    with Provider() as provider:
        configure(SERVICES=[provider.service()])
        assert send(send_at=SOON).status == "sent"
    assert provider.requests[0].json["scheduled_at"] == SOON.isoformat()


@pytest.mark.parametrize("fault", [("DOT", "451 later"), ("CONNECT", "421 closed")])
def test_waiting_mail_is_closed_at_send_by_and_a_person_may_overrule(
    smtp, configure, travel, fault
):
    configure(DELIVERY="worker")
    smtp.fail(*fault, times=ALWAYS)
    email = Email.objects.get(pk=send(send_by=timedelta(seconds=20)).id)
    deliver()
    smtp.recover()
    travel(21)
    deliver()
    email.refresh_from_db()
    assert (email.status, smtp.received) == ("failed", [])
    assert "send_by" in email.events.latest("pk").detail
    assert resend(email.pk)
    travel(61)
    deliver()
    assert len(smtp.received) == 1


def test_send_by_is_checked_at_the_last_moment(smtp, configure, travel):
    configure(DELIVERY="worker")
    smtp.fail("DATA", before=lambda: travel(21))
    send(send_by=timezone.now() + timedelta(seconds=20))
    deliver()
    assert (Email.objects.get().status, smtp.received) == ("failed", [])


def test_send_through_gives_the_order_and_the_only_backups(smtp, start_smtp, configure):
    second, third = start_smtp(), start_smtp()
    servers = {"first": smtp, "second": second, "third": third}
    configure(
        SERVICES=[smtp_service(one, name) for name, one in servers.items()], DELIVERY="worker"
    )
    third.fail("DOT", "554 no")
    send(send_through=["third", "second"])
    deliver()
    assert [len(one.received) for one in servers.values()] == [0, 1, 0]


def test_mail_for_a_service_that_has_left_the_settings_fails_visibly(smtp, configure):
    configure(SERVICES=[smtp_service(smtp, "old")], DELIVERY="worker")
    send(send_through="old")
    configure(SERVICES=[smtp_service(smtp, "new")])
    deliver()
    assert (Email.objects.get().status, smtp.received) == ("failed", [])


def test_the_same_words_about_two_objects_are_two_emails(smtp):
    ann, bob = (User.objects.create(username=name) for name in ("ann", "bob"))
    assert [send(about=user).replayed for user in (ann, bob, ann)] == [False, False, True]
    assert Email.objects.about(bob).count() == 1


@pytest.mark.parametrize("key", ["k", None])
def test_a_key_has_the_life_that_it_was_given(travel, key):
    send(key=key, idempotency_ttl=timedelta(minutes=10))
    travel(590)
    assert send(key=key).replayed
    travel(20)
    assert not send(key=key).replayed


def test_a_key_that_outlives_history_holds_no_address_and_still_conflicts(travel):
    send(key="welcome:ann@example.com", idempotency_ttl=FOREVER, tags=["welcome"])
    travel(31 * clock.DAY)
    call_command("purge_idempotency_keys", verbosity=0)
    assert (Email.objects.count(), Tag.objects.count()) == (0, 0)
    row = str(IdempotencyKey.objects.values().get())
    assert ("ann@" in row, "Receipt" in row) == (False, False)
    assert send(key="welcome:ann@example.com").replayed
    with pytest.raises(IdempotencyConflict):
        message(to=["bob@example.com"], key="welcome:ann@example.com").send()


@pytest.mark.parametrize(
    "fields",
    [
        {"esp_extra": {"server_token": "s3cret"}},
        {"esp_extra": {"auth": {"apiKey": "s3cret"}}},
        {"headers": {"X-PM-Server-Token": "s3cret"}},
    ],
)
def test_credentials_are_not_left_in_history(smtp, configure, fields):
    configure(DELIVERY="worker", KEEP_CONTENT=clock.DAY)
    smtp.fail("DOT", "554 no")
    for subject in ("Fails", "Goes"):
        send(subject, metadata={"api_key": "s3cret", "order": 1}, **fields)
    deliver()
    assert list(Email.objects.values_list("content", "meta")) == [(None, {"order": "1"})] * 2


def test_a_token_in_a_templates_data_is_no_credential(smtp, configure):
    configure(KEEP_CONTENT=clock.DAY)
    send(merge_global_data={"token": "for the link"})
    assert Email.objects.get().content


@pytest.mark.parametrize("name", ["emailit", "frontmail"])
def test_tags_fail_no_send_where_the_service_has_none(configure, name):
    with Provider() as provider:
        configure(SERVICES=[provider.service(f"django_idemmail.transports.{name}.EmailBackend")])
        assert send(tags=["receipt"], metadata={"order": 7}, template_id="t").status == "sent"
    assert Tag.objects.get().name == "receipt"


def test_retries_are_counted_from_the_scheduled_time(smtp, travel):
    pk = send(send_at=timezone.now() + timedelta(days=6)).id
    assert (cancel(pk), resend(pk)) == (True, True)
    smtp.fail("DOT", "451 4.7.1 greylisted", times=ALWAYS)
    travel(6 * clock.DAY + 5)
    deliver()
    assert Email.objects.get().status == "queued"


def test_a_credential_in_a_header_is_not_shown(configure):
    configure(DELIVERY="worker")
    send(headers={"X-Api-Key": "s3cret"})
    assert b"X-Api-Key: [hidden]" in Preview.of(Email.objects.get()).mime


def test_an_address_is_never_taken_for_a_credentials_name(smtp, configure):
    configure(DELIVERY="worker")
    smtp.fail("DOT", "554 no")
    pk = send(merge_metadata={"secretary@example.com": {"id": 1}}).id
    deliver()
    assert resend(pk)


def test_inline_mail_waits_for_no_turn_after_its_commit(smtp, configure):
    configure(SERVICES=[smtp_service(smtp) | {"PACE": "10/minute"}])
    for number in range(2):
        with transaction.atomic():
            send(key=number)
    assert len(smtp.received) == 2


def test_a_raised_pace_takes_effect_at_once(smtp, configure):
    configure(SERVICES=[smtp_service(smtp) | {"PACE": "2/day"}])
    send("Under the old pace")
    configure(DELIVERY="worker", SERVICES=[smtp_service(smtp) | {"PACE": "14/second"}])
    send()
    deliver()
    assert len(smtp.received) == 2
