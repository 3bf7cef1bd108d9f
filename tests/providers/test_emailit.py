import base64
from datetime import UTC, date, datetime
from decimal import Decimal
from email import message_from_bytes
from email.message import MIMEPart
from email.mime.image import MIMEImage

import django
import pytest
from django.core import mail

from django_idemmail.exceptions import UnsupportedMessage
from tests.providers.server import EMAILIT
from tests.support.mail import HAS_MAILERS, mail_settings, message


def inline_image():
    if django.VERSION < (6, 0):
        image = MIMEImage(b"\x89PNG", "png")
        image["Content-ID"] = "<logo>"
    else:
        image = MIMEPart()
        image.set_content(b"\x89PNG", "image", "png", disposition="inline", cid="<logo>")
    return image


@pytest.fixture
def payload(provider, make_emailit):
    def send(*args, **fields):
        assert make_emailit().send_messages([message(*args, **fields)]) == 1
        return provider.requests[-1].json

    return send


def test_an_address_is_given_once_whatever_the_case_of_its_domain(payload):
    sent = payload(to=["a@example.com", "A@example.com"], cc=["Ann <a@EXAMPLE.com>"])
    assert (sent["to"], "cc" in sent) == (["a@example.com", "A@example.com"], False)


def test_every_field(payload):
    assert payload(
        "Účtenka",
        to=['"Doe, Ann" <ann@example.com>'],
        cc=["bob@example.com", ""],
        bcc=["eve@example.com"],
        headers={"Reply-To": "help@example.com", "From": "Shop <shop@example.com>", "X-Order": "7"},
        alternatives=[("<img src='cid:logo'>", "text/html")],
        attachments=[("a.csv", "ž;1", "text/csv"), inline_image()],
        metadata={"order": 7},
        track_clicks=False,
    ) == {
        "from": "Shop <shop@example.com>",
        "to": ['"Doe, Ann" <ann@example.com>'],
        "cc": ["bob@example.com"],
        "bcc": ["eve@example.com"],
        "reply_to": ["help@example.com"],
        "subject": "Účtenka",
        "text": "Thank you.",
        "html": "<img src='cid:logo'>",
        "headers": {"X-Order": "7"},
        "attachments": [
            {"filename": "a.csv", "content_type": "text/csv; charset=utf-8", "content": "xb47MQ=="},
            {
                "filename": "attachment.png",
                "content_type": "image/png",
                "content": "iVBORw==",
                "content_id": "logo",
            },
        ],
        "meta": {"order": "7"},
        "tracking": {"clicks": False},
    }


def test_an_html_body(payload):
    sent = payload(body="<p>Hi</p>", content_subtype="html")
    assert (sent["html"], "text" in sent) == ("<p>Hi</p>", False)


def test_a_template(payload):
    assert payload("", "", template_id="receipt", merge_global_data={"sum": Decimal("9.50")}) == {
        "from": "shop@example.com",
        "to": ["ann@example.com"],
        "template": "receipt",
        "variables": {"sum": "9.50"},
    }


def test_an_attached_message(payload):
    (attached,) = payload(attachments=[(None, message("Inner"), "message/rfc822")])["attachments"]
    assert (attached["filename"], attached["content_type"]) == ("attachment.eml", "message/rfc822")
    assert message_from_bytes(base64.b64decode(attached["content"]))["Subject"] == "Inner"


@pytest.mark.parametrize(
    "send_at", [datetime(2040, 1, 1, tzinfo=UTC), date(2040, 1, 1), 2208988800, "2040-01-01 00:00"]
)
def test_a_time_always_has_a_zone(payload, send_at):
    assert payload(send_at=send_at)["scheduled_at"] == "2040-01-01T00:00:00+00:00"


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"merge_data": {}}, "merge_data"),
        ({"esp_extra": {"to": "eve@example.com"}}, "esp_extra"),
        ({"metadata": "order 7"}, "must be a dict"),
        ({"merge_global_data": {"user": object()}}, "merge_global_data"),
        ({"merge_global_data": {"logo": b"\x89"}}, "JSON"),
        ({"send_at": "next week"}, "send_at"),
        ({"to": [], "bcc": ["eve@example.com"]}, "no address in 'to'"),
        ({"cc": [f"c{n}@example.com" for n in range(51)]}, "more than 50"),
        ({"headers": {"To": "All <list@example.com>"}}, "To header"),
        ({"headers": {"From": "other@example.com"}}, "From header"),
        ({"headers": {"X-Emailit-Id": "1"}}, "X-Emailit-Id"),
        ({"alternatives": [("BEGIN:VCALENDAR", "text/calendar")]}, "text/calendar"),
        ({"alternatives": [("Again", "text/plain")]}, "two bodies"),
        ({"recipients": lambda: ["eve@example.com"]}, "recipients other than"),
    ],
)
def test_what_it_cannot_carry_is_an_error(provider, make_emailit, fields, cause):
    with pytest.raises(UnsupportedMessage, match=cause):
        make_emailit(fail_silently=True).send_messages([message(**fields), message("Fine")])
    assert [request.json["subject"] for request in provider.requests] == ["Fine"]


def test_a_signed_message_is_never_rebuilt(provider, make_backend):
    class Signed(mail.EmailMessage):
        def message(self, **kwargs):
            return super().message(**kwargs)

    with pytest.raises(UnsupportedMessage, match="own MIME"):
        make_backend().send_messages([Signed("Hi", "Secret", to=["ann@example.com"])])
    assert not provider.requests


def test_as_djangos_own_backend(provider, override):
    options, through = provider.service()["OPTIONS"], {}
    if HAS_MAILERS:
        override(**mail_settings(EMAILIT, **options))
    else:
        through["connection"] = mail.get_connection(EMAILIT, **options)
    assert mail.send_mail("Hi", "There", None, ["ann@example.com"], **through) == 1
    assert provider.requests[0].json["text"] == "There"
