import re

import django
import pytest
from django.db import transaction
from django.test import override_settings

from django_idemmail.models import Email, IdempotencyKey
from tests.backend.corpus import CORPUS, Signed, quoted_printable
from tests.support.mail import DJANGO_SMTP, connection, deliver, mail_settings, message

pytestmark = pytest.mark.django_db


def comparable(received):
    """Everything but what Django itself makes anew each time."""
    data = re.sub(rb"(?m)^(Date|Message-ID):.*\r\n( .*\r\n)*", rb"\1\r\n", received.data, count=2)
    data = re.sub(rb"={15}\w+==", b"BOUNDARY", data)
    return [received.sender, received.recipients, *data.splitlines(keepends=True)]


@pytest.mark.parametrize("delivery", ["inline", "worker"])
@pytest.mark.parametrize("name", CORPUS)
def test_a_message_arrives_as_through_djangos_own_backend(smtp, configure, name, delivery):
    with override_settings(**mail_settings(DJANGO_SMTP, host=smtp.host, port=smtp.port)):
        CORPUS[name]().send()
    configure(DELIVERY=delivery)
    assert CORPUS[name]().send() == 1
    assert len(smtp.received) == (2 if delivery == "inline" else 1)
    deliver()
    theirs, ours = smtp.received
    assert comparable(ours) == comparable(theirs)
    email = Email.objects.get()
    assert email.message_id == ours.message["Message-ID"].strip()
    assert email.content is None


@pytest.mark.parametrize(
    "name", [name for name in CORPUS if "object" in name or "None" in name or "no parts" in name]
)
def test_an_unusual_message_sent_twice_is_one_email(smtp, name):
    assert [CORPUS[name]().send(), CORPUS[name]().send()] == [1, 1]
    assert len(smtp.received) == 1


@pytest.mark.skipif(django.VERSION < (6, 0), reason="Django 5.2 takes a Charset")
def test_a_charset_that_django_refuses_is_not_queued(smtp, configure):
    configure(DELIVERY="worker")
    with pytest.raises(TypeError):
        quoted_printable().send()
    assert not Email.objects.exists()


def test_bcc_is_delivered_and_hidden(smtp):
    message(bcc=["z@example.com"]).send()
    assert smtp.received[0].recipients == ["ann@example.com", "z@example.com"]
    assert b"z@example.com" not in smtp.received[0].data


def test_an_international_domain_becomes_punycode(smtp, recwarn):
    message(to=["jo@příklad.example.com"]).send()
    assert smtp.received[0].recipients == ["jo@xn--pklad-zsa96e.example.com"]
    assert not [warning for warning in recwarn if "Deprecat" in str(warning.category.__mro__)]


def test_changes_after_send_do_not_reach_the_recipient(smtp, transactional_db):
    data = bytearray(b"before")
    built = message(key="k", attachments=[("a.bin", data, "application/octet-stream")])
    with transaction.atomic():
        built.send()
        built.subject, data[:] = "Changed", b"after"
        built.to.append("bob@example.com")
    (received,) = smtp.received
    assert (received.recipients, smtp.subjects) == (["ann@example.com"], ["Receipt"])
    assert next(received.message.iter_attachments()).get_content() == b"before"


def test_what_a_subclass_encrypted_is_not_stored_in_the_clear(smtp, configure):
    configure(DELIVERY="worker")
    Signed("Secret", "plain text", to=["ann@example.com"], headers={"Idempotency-Key": "k"}).send()
    assert b"plain text" not in bytes(Email.objects.get().content)
    deliver()
    assert smtp.received[0].message["X-Signature"] == "0-headers"


@pytest.mark.parametrize("delivery", ["inline", "worker"])
@pytest.mark.parametrize(
    "fields",
    [
        {"subject": "Hi\nBcc: x@example.com"},
        {"to": ["ann@example.com\r\nRCPT TO:<x@example.com>"]},
        {"bcc": ["z@example.com\nDATA"]},
        {"to": ["ann@example.com, bob@example.com"]},
        {"to": ["ann@"]},
        {"from_email": "shop@example.com\n"},
        {"reply_to": ["help@example.com\nX: y"]},
        {"headers": {"X-Note": "one\ntwo"}},
        {"alternatives": [("text", "html")]},
    ],
    ids=str,
)
def test_a_malformed_message_raises_at_send_and_leaves_nothing(smtp, configure, fields, delivery):
    configure(DELIVERY=delivery)
    backend = connection()
    backend.fail_silently = True
    with pytest.raises(ValueError, match=r"(?i)address|newline|linefeed|unpack"):
        backend.send_messages([message(key="k", **fields)])
    assert not smtp.connections
    assert not Email.objects.exists()
    assert not IdempotencyKey.objects.exists()


def test_nothing_to_send_sends_nothing(smtp):
    assert connection().send_messages([]) == 0
    assert connection().send_messages([message(to=[])]) == 0
    assert not Email.objects.exists()


@pytest.mark.filterwarnings("ignore:The 'auth_user'")
def test_mail_with_ad_hoc_credentials_goes_at_once_and_stores_none(start_smtp, override, configure):
    from django.core.mail import send_mail

    server = start_smtp(login=("ann", "s3cret"))
    override(**mail_settings(host=server.host, port=server.port))
    configure(DELIVERY="worker", KEEP_CONTENT=3600)
    send_mail("Hi", "Body", None, ["bob@example.com"], auth_user="ann", auth_password="s3cret")
    assert len(server.received) == 1
    assert "s3cret" not in str(Email.objects.values().get())


def test_content_is_kept_when_asked(smtp, configure):
    configure(KEEP_CONTENT=3600)
    message(body="Keep me").send()
    email = Email.objects.get()
    assert b"Keep me" in bytes(email.content)
    assert (email.content_expires_at - email.sent_at).total_seconds() == pytest.approx(3600, abs=5)
