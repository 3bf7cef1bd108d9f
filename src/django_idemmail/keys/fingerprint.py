"""Hashes of a message's fields. Stored keys depend on them: any change is a breaking one."""

import hashlib
from dataclasses import dataclass
from email.message import Message
from typing import Any

from django_idemmail.message import codec
from django_idemmail.message.addresses import fold_domain
from django_idemmail.message.content import FILE, NESTED, Content
from django_idemmail.message.rebuild import parse_part

# These differ between two renderings of one email.
_VOLATILE_HEADERS = frozenset({"date", "message-id", "received", "return-path", "dkim-signature"})


def digest(*values: Any) -> str:
    return hashlib.sha256(codec.dumps(values, sort=True)).hexdigest()[:32]


@dataclass(frozen=True, slots=True)
class Fingerprint:
    envelope: str
    """Recipients and subject."""
    content: str
    """The whole message."""


def fingerprint(snapshot: Content) -> Fingerprint:
    mailboxes = sorted(set(map(fold_domain, snapshot.mailboxes())))
    return Fingerprint(digest(mailboxes, snapshot.subject), digest(_content(snapshot)))


def _content(snapshot: Content) -> list[Any]:
    content_ids: list[str] = []
    attachments = [_attachment(content_ids, *attachment) for attachment in snapshot.attachments]
    bodies = [snapshot.body, snapshot.alternatives, attachments]
    address_lists = (snapshot.to, snapshot.cc, snapshot.bcc, snapshot.reply_to, snapshot.recipients)
    return [
        snapshot.subject,
        fold_domain(snapshot.from_email or ""),
        [sorted(map(fold_domain, addresses)) for addresses in address_lists],
        {
            name.lower(): value
            for name, value in snapshot.headers.items()
            if name.lower() not in _VOLATILE_HEADERS
        },
        _number_references(bodies, content_ids) if content_ids else bodies,
        snapshot.form,
        snapshot.extras,
    ]


def _attachment(
    content_ids: list[str], kind: str, filename: str | None, content: Any, mimetype: str | None
) -> list[Any]:
    if kind == NESTED:
        content = _content(Content.loads(content))
    elif kind != FILE:
        content = [_part(part, content_ids) for part in parse_part(content).walk()]
    return [filename, content, mimetype]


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
