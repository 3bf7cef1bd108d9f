"""Awkward messages, each built anew by a function."""

import email
import email.policy
import random
from email.charset import QP, Charset
from email.header import Header
from email.headerregistry import Address
from email.message import MIMEPart
from email.mime.image import MIMEImage
from email.mime.multipart import MIMEMultipart
from email.mime.text import MIMEText

import django
from django.core.mail import EmailMessage
from django.utils.safestring import mark_safe
from django.utils.translation import gettext_lazy

from tests.support.mail import message

PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(256)) * 4
FORWARDED = b"Subject: Old\nFrom: a@example.com\nX-Long: " + b"word " * 30 + b"\n\nFrom here\n.\n"
STAMPS = {"Date": "Fri, 01 Jan 2027 00:00:00 +0000", "Message-ID": "<inner@example.com>"}
UNDIVIDED = b"Content-Type: multipart/mixed\n\nNo boundary"
DIVIDED = b"Content-Type: multipart/mixed; boundary=b\n\n--b\n%b\n--b--\n"


class Signed(EmailMessage):
    """Stands for a subclass that signs or encrypts."""

    def message(self, **kwargs):
        mime = super().message(**kwargs)
        mime["X-Signature"] = f"{len(self.extra_headers)}-headers"
        mime.set_payload(self.body[::-1])
        return mime


class Archived(EmailMessage):
    def recipients(self):
        return [*super().recipients(), "archive@example.com"]


class Unlisted(EmailMessage):
    def recipients(self):
        return ["archive@example.com"]


def with_none(built, *names):
    vars(built).update(dict.fromkeys(names))
    return built


def quoted_printable():
    charset = Charset("utf-8")
    charset.body_encoding = QP
    return message("Žluť", "Příliš", alternatives=[("<p>ž</p>", "text/html")], encoding=charset)


def header_objects():
    headers = {"X-Note": Header("přání", "utf-8"), "Sender": Address("Žofie", "z", "example.com")}
    return message(headers=headers)


def inline_image():
    if django.VERSION >= (6, 0):
        image = MIMEPart()
        image.set_content(PNG, "image", "png", disposition="inline", filename="lógo.png")
    else:
        image = MIMEImage(PNG, "png")
    image["Content-ID"] = "<logo@example.com>"
    return message(
        alternatives=[('<img src="cid:logo@example.com">', "text/html")],
        attachments=[image],
        headers={"X-Campaign": "spring", "List-Unsubscribe": f"<https://example.com/{'u' * 90}>"},
    )


def legacy_multipart():
    part = MIMEMultipart("related")
    part.attach(MIMEText("<p>Žluťoučký</p>", "html", "utf-8"))
    part.attach(MIMEImage(PNG, "png"))
    built = message()
    built.attachments.append(part)
    return built


def attached(content):
    return message(attachments=[("old.eml", content, "message/rfc822")])


CORPUS = {
    "plain": message,
    "empty": lambda: message("", ""),
    "alternatives": lambda: message(
        alternatives=[(mark_safe("<p>Hi</p>"), "text/html"), ("BEGIN:VCALENDAR", "text/calendar")]
    ),
    "html only": lambda: message(body="<p>Hi</p>", content_subtype="html"),
    "dots and line ends": lambda: message(body=".\n..\r\n.start\nFrom me\rend\n."),
    "long lines": lambda: message("word " * 40, "é" * 2000),
    "non-ASCII everywhere": lambda: message(
        "Příliš žluťoučký 🐎",
        "Ďábelské ódy 日本語",
        ["Žofie Nováková <z@example.com>", "jo@příklad.example.com"],
        from_email="Obchůdek <shop@příklad.example.com>",
        cc=["李雷 <li@example.com>"],
        reply_to=["Podpora č. 1 <help@example.com>"],
        headers={"X-Note": "přání"},
        attachments=[("účtenka č. 1.txt", "částka", "text/plain")],
    ),
    "long accented name with a comma": lambda: message(
        to=['"Nováková-Dvořáková, Žofie Růžena Květoslava Bohumíra, Ph.D." <z@example.com>']
    ),
    "bcc only": lambda: message(to=[], bcc=["z@example.com"]),
    "own headers": lambda: message(headers={"From": "Boss <b@example.com>", "To": "x@example.com"}),
    "local sender": lambda: message(from_email="webmaster", to=['"ann b"@example.com']),
    "lazy": lambda: message(gettext_lazy("Password reset"), to=[gettext_lazy("ann@example.com")]),
    "latin-1": lambda: message(body="café", encoding="iso-8859-1"),
    "NUL": lambda: message("a\0b", "c\0d"),
    "CSV as bytes": lambda: message(
        attachments=[
            ("a.csv", b"a;b\r\n\xe9;2\r\n", "text/csv"),
            ("b.csv", b"\xef\xbb\xbfa\r\n", None),
        ]
    ),
    "inline image": inline_image,
    "legacy multipart": legacy_multipart,
    "attached bytes": lambda: attached(FORWARDED),
    "attached parsed message": lambda: attached(email.message_from_bytes(FORWARDED)),
    "attached modern message": lambda: attached(
        email.message_from_bytes(FORWARDED, policy=email.policy.default)
    ),
    "attached Django message": lambda: attached(message("Vnitřní", headers=STAMPS)),
    "attached multipart with no boundary": lambda: attached(UNDIVIDED),
    "parsed multipart with no boundary": lambda: attached(email.message_from_bytes(UNDIVIDED)),
    "inner multipart with no boundary": lambda: attached(
        email.message_from_bytes(DIVIDED % UNDIVIDED)
    ),
    "inner message with no boundary": lambda: attached(
        email.message_from_bytes(DIVIDED % (b"Content-Type: message/rfc822\n\n" + UNDIVIDED))
    ),
    "attached message with an empty part": lambda: attached(
        email.message_from_bytes(DIVIDED % b"")
    ),
    "attached message with no parts": lambda: attached(MIMEMultipart()),
    "attached message with an empty multipart": lambda: attached(
        MIMEMultipart(_subparts=[MIMEMultipart(), MIMEText("")])
    ),
    "header objects": header_objects,
    "None for lists": lambda: with_none(message(), "reply_to", "attachments", "alternatives"),
    "None for recipients": lambda: with_none(Unlisted("Hello", "Body"), "to", "cc", "bcc"),
    "big attachment": lambda: message(
        attachments=[("big.bin", random.Random(1).randbytes(5_000_000), "application/pdf")]
    ),
    "250 recipients": lambda: message(bcc=[f"user{n}@example.com" for n in range(250)]),
    "signed": lambda: Signed("Secret", "plain text", to=["ann@example.com"]),
    "own recipients": lambda: Archived("Hello", "Body", to=["ann@example.com"]),
}
if django.VERSION < (6, 0):
    CORPUS["Charset object"] = quoted_printable
