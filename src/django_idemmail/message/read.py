"""A message's bodies and attachments, decoded for whoever shows them or passes them on."""

import base64
from dataclasses import dataclass
from email.message import Message

from django.utils.encoding import force_bytes, force_str

from django_idemmail.message.capture import serialise
from django_idemmail.message.content import Attachment, Body, Content, Mime
from django_idemmail.message.rebuild import MODERN_EMAIL_API, has_parts, parse_part
from django_idemmail.message.render import render


@dataclass(frozen=True, slots=True, repr=False)  # No repr: content stays out of error reports.
class Text:
    mimetype: str
    """In lower case, with no parameters."""
    text: str


@dataclass(frozen=True, slots=True, repr=False)
class File:
    filename: str | None
    mimetype: str
    """In lower case, with no parameters."""
    content_type: str
    """With the parameters that a reader needs to make sense of the bytes."""
    data: bytes
    content_id: str = ""
    disposition: str = "attachment"
    has_parts: bool = False
    """It is a multipart that the caller built, and `data` is its whole source."""


def bare_type(content_type: str) -> str:
    return content_type.partition(";")[0].strip().lower()


def bodies(content: Content) -> list[Text]:
    """The body and its alternatives, less those that are empty."""
    charset = str(content.form.get("encoding", "utf-8"))
    main = Body(content.body or "", f"text/{content.form.get('content_subtype', 'plain')}")
    # Django 6 takes an alternative's bytes for UTF-8, whatever the message's encoding.
    others = [(one, "utf-8" if MODERN_EMAIL_API else charset) for one in content.alternatives]
    return [
        Text(bare_type(body.mimetype), force_str(body.content, encoding, errors="replace"))
        for body, encoding in [(main, charset), *others]
        if body.content
    ]


def body(content: Content, mimetype: str) -> str | None:
    """The first body of this type, such as `text/html`."""
    return next((one.text for one in bodies(content) if one.mimetype == mimetype), None)


def files(content: Content) -> list[File]:
    return [
        file_of_part(parse_part(one)) if isinstance(one, Mime) else _file(one)
        for one in content.attachments
    ]


def _file(attachment: Attachment) -> File:
    given, content_type = attachment.content, attachment.mimetype or "application/octet-stream"
    if isinstance(given, Content | Mime):
        content_type = "message/rfc822"
        data = render(given) if isinstance(given, Content) else bytes(given)
    else:
        data = force_bytes(given, errors="replace")
        if isinstance(given, str) and not given.isascii() and "charset" not in content_type:
            content_type += "; charset=utf-8"
    return File(attachment.filename, bare_type(content_type), content_type, data)


def file_of_part(part: Message) -> File:
    given = {name: part.get_param(name) for name in ("charset", "method")}
    parameters = [f"{name}={value}" for name, value in given.items() if value]
    return File(
        filename=part.get_filename(),
        mimetype=part.get_content_type(),
        content_type="; ".join([part.get_content_type(), *parameters]),
        data=_data(part),
        content_id=str(part.get("Content-ID", "")).strip().strip("<>"),
        disposition=part.get_content_disposition() or "attachment",
        has_parts=has_parts(part),
    )


def _data(part: Message) -> bytes:
    if not part.is_multipart():
        return part.get_payload(decode=True)  # type: ignore[return-value]
    source = serialise(part)
    if has_parts(part):
        return bytes(source)  # Its parts make no sense without its boundary.
    # The parser takes an attached message apart without looking at its transfer encoding.
    encoded = str(part.get("Content-Transfer-Encoding", "")).strip().lower() == "base64"
    return base64.b64decode(source.payload) if encoded else source.payload
