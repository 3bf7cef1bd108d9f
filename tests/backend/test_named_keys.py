import asyncio
import uuid
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from uuid import UUID

import pytest
from django.core import mail
from django.core.mail import EmailMessage

from django_idemmail import idempotency_scope
from django_idemmail.exceptions import DeliveryFailed, IdempotencyConflict, InvalidIdempotencyKey
from django_idemmail.models import Email, IdempotencyKey
from tests.support.mail import message, send

pytestmark = pytest.mark.django_db


def test_a_repeat_is_replayed_and_counted_on_the_original(smtp):
    first, second = send(key="order-1"), send(key="order-1")
    assert (first.status, first.key, first.replayed) == ("sent", "order-1", False)
    assert (second.id, second.status, second.replayed) == (first.id, "sent", True)
    assert len(smtp.received) == 1
    email = Email.objects.get()
    assert (email.repeats, email.differing_repeats) == (1, 0)


@pytest.mark.parametrize("header", ["Idempotency-Key", "idempotency-key", "IDEMPOTENCY-KEY"])
def test_the_header_is_the_same_key_and_never_leaves(smtp, header):
    first = message(headers={header: "order-secret"})
    first.send()
    assert send(key="order-secret").replayed
    assert b"order-secret" not in smtp.received[0].data
    assert first.extra_headers == {header: "order-secret"}


def test_a_uuid_is_the_key_of_its_text(smtp):
    key = uuid.uuid4()
    send(key=key)
    assert send(key=str(key)).replayed


def test_keys_are_case_sensitive_and_may_be_long(smtp):
    for key in ("Ab", "ab", "a" * 256, "a" * 255 + "b"):
        assert not send(key=key).replayed
    assert len(smtp.received) == 4


@pytest.mark.parametrize("key", ["order:1/2", "účet č. 7 🎉", "'%\\", 0, 1042, UUID(int=7)])
def test_any_printable_key_is_the_same_as_its_text(smtp, key):
    assert not send(key=key).replayed
    again = send(headers={"Idempotency-Key": str(key)})
    assert (again.replayed, again.key, len(smtp.received)) == (True, str(key), 1)


@pytest.mark.parametrize(
    ("key", "cause"),
    [
        ("", "has 0"),
        ("a" * 257, "has 257"),
        ("a\n", r"\\n"),
        ("a\u200b", "u200b"),
        (True, "bool"),
        (7.5, "float"),
    ],
)
def test_a_bad_key_names_the_rule(smtp, key, cause):
    with pytest.raises(InvalidIdempotencyKey, match=f"1 to 256 printable characters.*{cause}"):
        message(key=key).send()
    assert not smtp.connections
    assert not Email.objects.exists()


def test_two_different_keys_on_one_message_are_refused(smtp):
    with pytest.raises(InvalidIdempotencyKey, match="a and b"):
        message(key="a", headers={"Idempotency-Key": "b"}).send()


def test_another_body_is_replayed_logged_and_marked(smtp, caplog):
    send(key="k", body="one")
    assert send(key="k", body="two", attachments=[("a.txt", "x", "text/plain")]).replayed
    assert Email.objects.get().differing_repeats == 1
    assert "other content" in caplog.text


@pytest.mark.parametrize(
    "change", [{"to": ["bob@example.com"]}, {"subject": "Other"}, {"bcc": ["z@example.com"]}]
)
def test_other_recipients_or_subject_conflict(smtp, change):
    send(key="k")
    with pytest.raises(IdempotencyConflict, match="'k'"):
        message(key="k", **change).send()
    assert len(smtp.received) == 1


def test_false_always_sends(smtp):
    with idempotency_scope(order=1):
        statuses = [send(key=False, headers={"Idempotency-Key": "k"}) for _ in range(2)]
    assert [status.key for status in statuses] == [None, None]
    assert len(smtp.received) == Email.objects.count() == 2
    assert b"Idempotency" not in smtp.received[0].data


def test_a_replay_opens_no_connection_and_builds_no_mime(smtp, monkeypatch):
    awkward = {
        "subject": "Příliš",
        "to": ["Žofie <z@example.com>"],
        "headers": {"Sender": "a@b.cz"},
    }
    send(key="plain")
    send(key="awkward", **awkward)
    smtp.stop()
    monkeypatch.delattr(EmailMessage, "message")
    assert send(key="plain").replayed
    assert send(key="awkward", **awkward).replayed


def test_two_events_about_one_order_give_one_receipt(smtp):
    for event in ("evt_1", "evt_2"):
        send(body=f"Paid through {event}", idempotency_metadata={"order": 1042})
    assert len(smtp.received) == 1
    assert Email.objects.get().key_label == '{"order": "1042"}'


def test_metadata_keys_differ_by_metadata_sender_recipients_and_subject(smtp):
    order = {"idempotency_metadata": {"order": 1}}
    send(**order)
    send(idempotency_metadata={"order": 2})
    send(from_email="other@example.com", **order)
    send(to=["bob@example.com"], **order)
    send(bcc=["z@example.com"], **order)
    send(subject="Shipped", **order)
    assert len(smtp.received) == 6


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ({"a": 1, "b": 2}, {"b": 2, "a": 1}),
        ({"order": 1042}, {"order": "1042"}),
        ({"id": uuid.UUID(int=1)}, {"id": str(uuid.UUID(int=1))}),
        ({"day": date(2027, 1, 2), "sum": Decimal("1.5")}, {"day": "2027-01-02", "sum": "1.5"}),
        ({"ids": {3, 1, 2}}, {"ids": frozenset([1, 2, 3])}),
        (
            {"at": datetime(2027, 1, 1, 12, tzinfo=UTC)},
            {"at": datetime(2027, 1, 1, 13, tzinfo=timezone(timedelta(hours=1)))},
        ),
    ],
)
def test_equal_metadata_is_one_key(smtp, one, other):
    send(idempotency_metadata=one)
    assert send(idempotency_metadata=other).replayed


@pytest.mark.parametrize("metadata", [{"order": object()}, {"order": Email()}, "order-1"])
def test_metadata_without_a_stable_form_is_refused(smtp, metadata):
    with pytest.raises(InvalidIdempotencyKey, match="metadata"):
        message(idempotency_metadata=metadata).send()


def test_a_scope_covers_send_mail_and_nests(smtp):
    for token in ("first", "second"):
        with idempotency_scope(job="digest"):
            for user in (1, 2):
                with idempotency_scope(user=user):
                    assert mail.send_mail("Digest", token, None, ["ann@example.com"]) == 1
    assert len(smtp.received) == 2
    with idempotency_scope(job="digest"):
        assert send("Digest", idempotency_metadata={"user": 1}).replayed
    assert not send("Digest").replayed


def test_a_scope_decorates_functions_and_coroutines(smtp, transactional_db):
    @idempotency_scope(order=1)
    def confirm(body):
        return send(body=body)

    @idempotency_scope(order=1)
    async def confirm_async():
        return send(body="third")

    assert [confirm("first").replayed, confirm("second").replayed] == [False, True]
    assert asyncio.run(confirm_async()).replayed


def test_a_different_message_in_one_scope_block_asks_for_more_metadata(smtp):
    with idempotency_scope(order=1):
        send(body="Parcel 1")
        assert send(body="Parcel 1").replayed
        with pytest.raises(IdempotencyConflict, match="Add metadata"):
            message(body="Parcel 2").send()
    assert len(smtp.received) == 1


def test_a_scope_block_may_retry_a_failure_with_a_new_rendering(smtp):
    smtp.fail("DOT", "554 no")
    with idempotency_scope(order=1):
        with pytest.raises(DeliveryFailed):
            message(body="token 1").send()
        assert not send(body="token 2").replayed


def test_mail_to_admins_ignores_scopes(smtp, admins):
    with idempotency_scope(order=1):
        mail.mail_admins("Alert", "one")
        mail.mail_admins("Alert", "two")
    assert len(smtp.received) == 2


def test_key_function_names_what_has_no_other_name(smtp, configure):
    configure(KEY_FUNCTION=lambda message: message.extra_headers.get("X-Order"))
    send(body="one", headers={"X-Order": "1"})
    assert send(body="two", headers={"X-Order": "1"}).replayed
    send(body="unnamed")
    kinds = IdempotencyKey.objects.values_list("kind", flat=True)
    assert sorted(kinds) == ["content", "metadata"]


def test_a_workspace_has_keys_of_its_own(smtp, configure):
    send(key="k")
    configure(WORKSPACE="shop")
    shared = send(key="k")
    assert not shared.replayed
    assert send(key="k").replayed
    assert Email.objects.get(pk=shared.id).workspace.name == "shop"
