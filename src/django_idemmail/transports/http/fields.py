"""A message as the separate fields that a JSON API takes in place of MIME."""

import base64
import mimetypes
from dataclasses import dataclass
from email.message import Message
from typing import Any

from django.utils.encoding import force_bytes, force_str

from django_idemmail.exceptions import UnsupportedMessage
from django_idemmail.message.addresses import mailbox
from django_idemmail.message.capture import ANYMAIL_ATTRIBUTES
from django_idemmail.message.content import FILE, NESTED, PART, Content
from django_idemmail.message.rebuild import parse_part
from django_idemmail.message.render import render


def refuse(what: str) -> UnsupportedMessage:
    return UnsupportedMessage(f"This service cannot carry {what}.")


@dataclass(frozen=True, slots=True, repr=False)
class Attachment:
    filename: str
    content_type: str
    base64: str
    content_id: str


class Fields:
    """Raises `UnsupportedMessage` for a message that only MIME can express."""

    def __init__(self, snapshot: Content) -> None:
        if snapshot.sealed:
            raise refuse("a message that builds its own MIME, such as a signed one")
        self._snapshot = snapshot
        self.subject = snapshot.subject or ""
        self.from_email = snapshot.from_email or ""
        self.to, self.cc, self.bcc, self.reply_to = (
            list(filter(None, addresses))
            for addresses in (snapshot.to, snapshot.cc, snapshot.bcc, snapshot.reply_to)
        )
        if set(map(mailbox, [*self.to, *self.cc, *self.bcc])) != set(snapshot.mailboxes()):
            raise refuse("recipients other than those in to, cc and bcc")
        self.headers: dict[str, str] = {}
        for name, value in snapshot.headers.items():
            self._take_header(name, str(value))
        bodies = _bodies(snapshot)
        self.text, self.html = bodies.get("text/plain", ""), bodies.get("text/html", "")
        self.attachments = [_attachment(*attachment) for attachment in snapshot.attachments]

    def _take_header(self, name: str, value: str) -> None:
        lowered = name.lower()
        if lowered == "reply-to":
            self.reply_to = [value]
        elif lowered == "from" and mailbox(value) == self._snapshot.sender():
            self.from_email = value
        elif lowered in ("from", "to", "cc", "bcc", "subject", "content-type"):
            raise refuse(f"a {name} header apart from the message's own fields")
        else:
            self.headers[name] = value

    def attributes(self, *supported: str) -> dict[str, Any]:
        """The Anymail attributes that are set, all of which must be `supported`."""
        snapshot, found = self._snapshot, {}
        for name in ANYMAIL_ATTRIBUTES:
            if name in snapshot.opaque:
                raise refuse(f"a value in {name!r} that has no form in JSON")
            value = snapshot.extras.get(name)
            # An empty `merge_data` has a meaning: the recipients must not see each other.
            if value is None or (value in ("", [], {}) and name != "merge_data"):
                continue
            if name not in supported:
                raise refuse(f"the attribute {name!r}")
            if name in _DICTS and not isinstance(value, dict):
                raise UnsupportedMessage(f"The attribute {name!r} must be a dict.")
            found[name] = value
        return found


_DICTS = ("esp_extra", "merge_global_data", "metadata")


def _bodies(snapshot: Content) -> dict[str, str]:
    form = snapshot.form
    # Django 5.2 needs "related" for inline images, which the service arranges by itself.
    if "alternative_subtype" in form or form.get("mixed_subtype", "related") != "related":
        raise refuse("a multipart subtype of the message's own")
    main = [snapshot.body, f"text/{form.get('content_subtype', 'plain')}"]
    bodies: dict[str, str] = {}
    for content, mimetype in [main, *snapshot.alternatives]:
        if not content:
            continue
        if (kind := mimetype.partition(";")[0].strip().lower()) not in ("text/plain", "text/html"):
            raise refuse(f"a body of type {kind}")
        if kind in bodies:
            raise refuse(f"two bodies of type {kind}")
        bodies[kind] = force_str(content, form.get("encoding", "utf-8"))
    return bodies


def _attachment(kind: str, filename: str | None, content: Any, mimetype: str | None) -> Attachment:
    content_id = ""
    if kind == PART:
        part = parse_part(content)
        if part.is_multipart():
            raise refuse(f"an attached MIME part of type {part.get_content_type()}")
        filename, content = part.get_filename(), part.get_payload(decode=True)
        mimetype, content_id = _content_type(part), str(part.get("Content-ID", "")).strip(" <>")
    elif kind != FILE:
        content = render(Content.loads(content)) if kind == NESTED else content
        mimetype = "message/rfc822"
    mimetype = mimetype or "application/octet-stream"
    if isinstance(content, str) and not content.isascii() and "charset" not in mimetype:
        mimetype += "; charset=utf-8"
    # The services require a name, and judge the file by its extension.
    filename = filename or f"attachment{mimetypes.guess_extension(mimetype.split(';')[0]) or ''}"
    encoded = base64.b64encode(force_bytes(content)).decode()
    return Attachment(filename, mimetype, encoded, content_id)


def _content_type(part: Message) -> str:
    """With what a reader needs to make sense of the bytes."""
    given = {name: part.get_param(name) for name in ("charset", "method")}
    parameters = [f"{name}={value}" for name, value in given.items() if value]
    return "; ".join([part.get_content_type(), *parameters])
