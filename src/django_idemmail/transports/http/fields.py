"""A message as the separate fields that a JSON API takes in place of MIME."""

import base64
import mimetypes
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from django_idemmail.exceptions import UnsupportedMessage
from django_idemmail.message import read
from django_idemmail.message.addresses import fold_domain, mailbox
from django_idemmail.message.capture import ANYMAIL_ATTRIBUTES
from django_idemmail.message.content import Content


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

    def __init__(self, content: Content) -> None:
        if content.sealed:
            raise refuse("a message that builds its own MIME, such as a signed one")
        self._content = content
        self.subject = content.subject or ""
        self.from_email = content.from_email or ""
        self.reply_to = list(filter(None, content.reply_to))
        # A service sends and charges for each address that it is given, so none is given twice.
        named: set[str] = set()
        self.to, self.cc, self.bcc = (
            list(_not_yet_named(addresses, named))
            for addresses in (content.to, content.cc, content.bcc)
        )
        if named != set(map(fold_domain, content.mailboxes())):
            raise refuse("recipients other than those in to, cc and bcc")
        self.headers: dict[str, str] = {}
        for name, value in content.headers.items():
            self._take_header(name, str(value))
        bodies = _bodies(content)
        self.text, self.html = bodies.get("text/plain", ""), bodies.get("text/html", "")
        self.attachments = list(map(_attachment, read.files(content)))

    def _take_header(self, name: str, value: str) -> None:
        lowered = name.lower()
        if lowered == "reply-to":
            self.reply_to = [value]
        elif lowered == "from" and mailbox(value) == self._content.sender():
            self.from_email = value
        elif lowered in ("from", "to", "cc", "bcc", "subject", "content-type"):
            raise refuse(f"a {name} header apart from the message's own fields")
        else:
            self.headers[name] = value

    def attributes(self, *supported: str) -> dict[str, Any]:
        """The Anymail attributes that are set, all of which must be `supported`."""
        content, found = self._content, {}
        for name in ANYMAIL_ATTRIBUTES:
            if name in _LABELS and name not in supported:
                continue
            if name in content.opaque:
                raise refuse(f"a value in {name!r} that has no form in JSON")
            value = content.extras.get(name)
            # An empty `merge_data` has a meaning: the recipients must not see each other.
            if value is None or (value in ("", [], {}) and name != "merge_data"):
                continue
            if name not in supported:
                raise refuse(f"the attribute {name!r}")
            if name in _DICTS and not isinstance(value, dict):
                raise UnsupportedMessage(f"The attribute {name!r} must be a dict.")
            found[name] = value
        return found


# They change nothing for the recipient, and history keeps them.
_LABELS = ("tags", "metadata")
_DICTS = ("esp_extra", "merge_global_data", "metadata")


def _not_yet_named(addresses: list[str], named: set[str]) -> Iterator[str]:
    for address in filter(None, addresses):
        if (folded := fold_domain(mailbox(address))) not in named:
            named.add(folded)
            yield address


def _bodies(content: Content) -> dict[str, str]:
    form = content.form
    # Django 5.2 needs "related" for inline images, which the service arranges by itself.
    if "alternative_subtype" in form or form.get("mixed_subtype", "related") != "related":
        raise refuse("a multipart subtype of the message's own")
    bodies: dict[str, str] = {}
    for body in read.bodies(content):
        if body.mimetype not in ("text/plain", "text/html"):
            raise refuse(f"a body of type {body.mimetype}")
        if body.mimetype in bodies:
            raise refuse(f"two bodies of type {body.mimetype}")
        bodies[body.mimetype] = body.text
    return bodies


def _attachment(file: read.File) -> Attachment:
    if file.has_parts:
        raise refuse(f"an attached MIME part of type {file.mimetype}")
    # The services require a name, and judge the file by its extension.
    filename = file.filename or f"attachment{mimetypes.guess_extension(file.mimetype) or ''}"
    encoded = base64.b64encode(file.data).decode()
    return Attachment(filename, file.content_type, encoded, file.content_id)
