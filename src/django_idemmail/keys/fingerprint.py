"""Hashes of a message's fields. Stored keys depend on them: any change is a breaking one."""

import hashlib
import json
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from email.charset import Charset
from email.message import Message
from typing import Any
from uuid import UUID

from django_idemmail.message.addresses import fold_domain
from django_idemmail.message.content import Attachment, Content, Mime
from django_idemmail.message.rebuild import parse_part

# These differ between two renderings of one email.
_VOLATILE_HEADERS = frozenset({"date", "message-id", "received", "return-path", "dkim-signature"})
# A datetime is also a date, so it comes first.
_AS_TEXT = {"datetime": datetime, "date": date, "decimal": Decimal, "uuid": UUID}


def digest(*values: Any) -> str:
    """Equal values give equal digests. The encoding is frozen, and apart from the stored one."""
    blobs: list[bytes] = []

    def tag(item: Any) -> Any:
        if item is None or isinstance(item, (str, int, float)):
            return item
        if isinstance(item, (list, tuple)):
            return [tag(member) for member in item]
        if isinstance(item, dict):
            return {"dict": [[tag(key), tag(item[key])] for key in sorted(item, key=str)]}
        if isinstance(item, bytes):
            blobs.append(item)
            return {"bytes": len(item)}
        return {next(name for name, cls in _AS_TEXT.items() if isinstance(item, cls)): str(item)}

    hashed = hashlib.sha256(f"1{json.dumps(tag(values))}\n".encode())
    for blob in blobs:
        hashed.update(blob)
    return hashed.hexdigest()[:32]


@dataclass(frozen=True, slots=True)
class Fingerprint:
    envelope: str
    """Recipients and subject."""
    content: str
    """The whole message."""


def fingerprint(content: Content) -> Fingerprint:
    mailboxes = sorted(set(map(fold_domain, content.mailboxes())))
    return Fingerprint(digest(mailboxes, content.subject), digest(_whole(content)))


def _whole(content: Content) -> list[Any]:
    content_ids: list[str] = []
    attachments = [_attachment(one, content_ids) for one in content.attachments]
    alternatives = [[one.content, one.mimetype] for one in content.alternatives]
    bodies = [content.body, alternatives, attachments]
    address_lists = (content.to, content.cc, content.bcc, content.reply_to, content.recipients)
    return [
        content.subject,
        fold_domain(content.from_email or ""),
        [sorted(map(fold_domain, addresses)) for addresses in address_lists],
        {
            name.lower(): value
            for name, value in content.headers.items()
            if name.lower() not in _VOLATILE_HEADERS
        },
        _number_references(bodies, content_ids) if content_ids else bodies,
        # A Charset object says how the text travels, not what it says.
        {name: value for name, value in content.form.items() if not isinstance(value, Charset)},
        content.extras,
    ]


def _attachment(attachment: Attachment | Mime, content_ids: list[str]) -> list[Any]:
    if isinstance(attachment, Mime):
        attachment = Attachment(None, attachment, None)
    given: Any = attachment.content
    if isinstance(given, Content):
        given = _whole(given)
    elif isinstance(given, Mime):
        given = [_part(part, content_ids) for part in parse_part(given).walk()]
    return [attachment.filename, given, attachment.mimetype]


def _part(part: Message, content_ids: list[str]) -> list[Any]:
    headers = []
    for name, raw in part.raw_items():
        name, value = name.lower(), " ".join(str(raw).split())
        if name == "content-id":
            content_ids.append(value.strip("<>"))
        elif name == "content-type" and part.is_multipart():
            headers.append([name, part.get_content_type()])  # Less its boundary.
        elif name not in _VOLATILE_HEADERS:
            headers.append([name, value])
    return [sorted(headers), None if part.is_multipart() else part.get_payload(decode=True)]


def _number_references(value: Any, content_ids: list[str]) -> Any:
    """Replace `cid:` links with the position of their part, since Content-IDs are generated."""
    if isinstance(value, list):
        return [_number_references(item, content_ids) for item in value]
    # Longest first, as one id may begin with another.
    for position, content_id in sorted(enumerate(content_ids), key=lambda pair: -len(pair[1])):
        old, new = f"cid:{content_id}", f"cid\0{position}\0"
        if isinstance(value, str):
            value = value.replace(old, new)
        elif isinstance(value, bytes):
            value = value.replace(old.encode(errors="surrogateescape"), new.encode())
    return value
