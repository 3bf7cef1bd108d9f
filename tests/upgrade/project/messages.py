"""Messages that are built the same in every process."""

import email
import random
from base64 import b64encode
from datetime import UTC, datetime
from decimal import Decimal
from email.message import MIMEPart
from email.mime.image import MIMEImage
from uuid import UUID

import django
from django.core.mail import EmailMessage, EmailMultiAlternatives

LARGE = random.Random(0).randbytes(3_000_000)
PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(256))
EML = "Subject: Old\nContent-Type: text/plain; charset=utf-8\n\nStarý dopis\n".encode()
TEXT, HTML = "Příliš žluťoučký\n", '<p>Příliš</p><img src="cid:logo">\n'
TO = ["Žofie <zofie@example.com>"]


class Sealed(EmailMessage):
    """Stands for a subclass that signs or encrypts."""

    def message(self, **kwargs):
        return EmailMessage(self.subject, self.body[::-1], to=self.to).message(**kwargs)


def sealed(subject, to=TO):
    return Sealed(subject, "plain words", to=to)


def rich(subject, to=TO):
    """With every kind of attachment, and every type of value that can be stored."""
    message = EmailMultiAlternatives(
        subject, TEXT, to=to, bcc=["audit@example.com"], headers={"X-Note": "přání"}
    )
    message.attach_alternative(HTML, "text/html")
    message.attach("large.pdf", _large_file(subject), "application/pdf")
    message.attach("účet.csv", "částka;1\n", "text/csv")
    message.attach(_inline_image())
    message.attach("bytes.eml", EML, "message/rfc822")
    message.attach("parsed.eml", email.message_from_bytes(EML), "message/rfc822")
    innermost = EmailMessage("Innermost", TEXT, to=TO, attachments=[("a.png", PNG, "image/png")])
    inner = EmailMessage("Inner", TEXT, to=TO, attachments=[("a.eml", innermost, "message/rfc822")])
    message.attach("nested.eml", inner, "message/rfc822")
    moment = datetime(2027, 1, 2, tzinfo=UTC)
    message.metadata = {"sum": Decimal("1.50"), "id": UUID(int=1), 7: [moment, moment.date(), 0.5]}
    return message


def _large_file(subject):
    """Some have a shorter one, which saves time."""
    whole = ("content", "queued", "scheduled", "held", "unknown", "failed")
    return LARGE if subject in whole else LARGE[:100_000]


def _inline_image():
    if django.VERSION >= (6, 0):
        image = MIMEPart()
        image.set_content(PNG, "image", "png", disposition="inline")
    else:
        image = MIMEImage(PNG, "png")
    image["Content-ID"] = "<logo>"
    return image


def emailit_body(subject, **more):
    files = [
        ("large.pdf", _large_file(subject)),
        ("logo.png", PNG),
        ("a.csv", b"\xe8;1\r\n"),
        ("old.eml", EML),
    ]
    attachments = [{"filename": name, "content": b64encode(data).decode()} for name, data in files]
    attachments[1]["content_id"] = "logo"
    fields = {"from": "shop@example.com", "to": TO, "subject": subject, "text": TEXT, "html": HTML}
    return fields | {"attachments": attachments, "meta": {"order": "1"}, **more}


def frontmail_body(subject, **more):
    file = {"filename": "a.png", "content_base64": b64encode(PNG).decode()}
    params = {"subject": subject}
    return {"template_id": "parcel", "template_params": params, "attachments": [file], **more}
