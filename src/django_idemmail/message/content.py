"""A message as plain values, and the form in which they are stored.

That form is a format byte, a line of JSON, then the raw bytes that the JSON points into. A JSON
object is a record, `{"@": type, field: value, ...}`, or a tagged value, `{tag: value}`. A user's
dict is a tagged list of pairs, so no user data can pass for either.

Queued mail is stored this way, so every format stays readable for good. A new field needs only
a default. Format 1 had no records: it listed a message's values in a fixed order.
"""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields, replace
from datetime import date, datetime
from decimal import Decimal
from email.charset import Charset
from typing import Any, Self
from uuid import UUID

from django.core.mail import EmailMessage

from django_idemmail.message.addresses import distinct, mailbox

SMALLEST_PART = 64 * 1024
LARGEST_DOCUMENT = 256 * 1024

_BLANK_LINE = re.compile(rb"^\r?\n", re.MULTILINE)
_NOT_STORED = {"stored": False}


# None of these has a repr, so that bodies stay out of logs.
@dataclass(slots=True, repr=False)
class Body:
    content: str | bytes
    mimetype: str


@dataclass(slots=True, repr=False)
class Mime:
    """A serialised MIME part or message that the caller built."""

    head: bytes
    """Its headers and the blank line. They vary where the file does not, so are kept apart."""
    payload: bytes

    @classmethod
    def of(cls, source: bytes) -> Self:
        blank_line = _BLANK_LINE.search(source)
        end = blank_line.end() if blank_line else len(source)
        return cls(source[:end], source[end:])

    def __bytes__(self) -> bytes:
        return self.head + self.payload


@dataclass(slots=True, repr=False)
class Attachment:
    """What `attach()` was given: a file, a parsed message (`Mime`) or a Django message."""

    filename: str | None
    content: "str | bytes | Mime | Content"
    mimetype: str | None


@dataclass(kw_only=True, slots=True, repr=False, eq=False)
class Content:
    """A message as it was at `send()`."""

    subject: str | None
    from_email: str | None
    to: list[str] = field(default_factory=list)
    cc: list[str] = field(default_factory=list)
    bcc: list[str] = field(default_factory=list)
    reply_to: list[str] = field(default_factory=list)
    recipients: list[str]
    """What `recipients()` returned; a subclass may have its own idea."""
    date: str
    message_id: str
    headers: dict[str, Any] = field(default_factory=dict)
    body: str | bytes | None = ""
    alternatives: list[Body] = field(default_factory=list)
    attachments: list[Attachment | Mime] = field(default_factory=list)
    form: dict[str, Any] = field(default_factory=dict)
    """Attributes that steer Django's MIME builder, such as `content_subtype` and `encoding`."""
    extras: dict[str, Any] = field(default_factory=dict)
    """Attributes meant for the service, such as Anymail's `template_id`."""
    through: list[str] = field(default_factory=list)
    """The services that it may go through; all if empty."""
    mime: bytes | None = None
    """Only for a sealed message: the bytes that it built for itself."""

    # The rest lasts only as long as the process that called send().
    origin: EmailMessage | None = field(default=None, metadata=_NOT_STORED)
    """Only for a sealed message: a copy that can build `mime`."""
    opaque: dict[str, Any] = field(default_factory=dict, metadata=_NOT_STORED)
    """Attributes that cannot be stored, such as a request."""
    complete: bool = field(default=True, metadata=_NOT_STORED)
    """False if a service would miss one of the opaque attributes."""

    @property
    def sealed(self) -> bool:
        """The message builds its own MIME (it may sign or encrypt), so is never rebuilt."""
        return self.mime is not None or self.origin is not None

    def sender(self) -> str:
        return mailbox(self.from_email) if self.from_email else ""

    def mailboxes(self) -> list[str]:
        return distinct(map(mailbox, self.recipients))

    def dumps(self) -> bytes:
        """All of it in one piece."""
        return _encode(self._to_store(), parts=None)

    def split(self) -> tuple[bytes, list[bytes]]:
        """A document of at most `LARGEST_DOCUMENT`, and the large parts that it refers to.

        A part holds one body or file and nothing else, so equal files give equal parts.
        """
        parts: list[bytes] = []
        document = _encode(self._to_store(), parts)
        if len(document) > LARGEST_DOCUMENT:
            document = _encode(document, parts)
        return document, parts

    @staticmethod
    def loads(data: bytes | memoryview, parts: Sequence[bytes | memoryview] = ()) -> "Content":
        """Read what `dumps()` or `split()` gave. Raises ValueError if it is damaged."""
        try:
            value = _decode(bytes(data), parts)
            if isinstance(value, bytes):  # The document was itself a part.
                value = _decode(value, parts)
            content = _from_format_1(value) if isinstance(value, list) else value
        except (LookupError, TypeError) as error:
            raise ValueError("The stored content is damaged.") from error
        if not isinstance(content, Content):
            raise ValueError("The stored content is not a message.")
        return content

    def _to_store(self) -> "Content":
        if self.sealed:  # What was encrypted must not be stored in the clear beside it.
            return replace(self, body="", alternatives=[], attachments=[], extras={})
        return self


_RECORDS = {"message": Content, "body": Body, "attachment": Attachment, "mime": Mime}
_LAYOUTS = {
    cls: (name, [one.name for one in fields(cls) if one.metadata != _NOT_STORED])
    for name, cls in _RECORDS.items()
}
_FROM_TEXT: dict[str, tuple[type, Callable[[str], Any]]] = {
    "datetime": (datetime, datetime.fromisoformat),  # Before date, of which it is a subclass.
    "date": (date, date.fromisoformat),
    "decimal": (Decimal, Decimal),
    "uuid": (UUID, UUID),
}
_LONG_TEXT = SMALLEST_PART // 4  # A character takes up to four bytes.


def _encode(value: Any, parts: list[bytes] | None) -> bytes:
    """Large values are added to `parts`, if there is such a list."""
    blobs: list[bytes] = []

    def tag(item: Any) -> Any:
        if isinstance(item, str):
            if len(item) < _LONG_TEXT:
                return item
            return {"text": tag(item.encode(errors="surrogatepass"))}
        if isinstance(item, list):
            return [tag(member) for member in item]
        if isinstance(item, dict):
            return {"dict": [[tag(key), tag(member)] for key, member in item.items()]}
        if layout := _LAYOUTS.get(type(item)):
            return {"@": layout[0]} | {name: tag(getattr(item, name)) for name in layout[1]}
        if item is None or isinstance(item, (int, float)):
            return item
        if isinstance(item, bytes):
            if parts is None or len(item) < SMALLEST_PART:
                blobs.append(item)
                return {"bytes": len(item)}
            parts.append(item)
            return {"part": [len(parts) - 1, len(item)]}
        if isinstance(item, Charset):
            return {"charset": tag(vars(item))}
        name = next(name for name, (cls, _) in _FROM_TEXT.items() if isinstance(item, cls))
        return {name: str(item)}

    return b"".join([b"2", json.dumps(tag(value)).encode(), b"\n", *blobs])


def _decode(data: bytes, parts: Sequence[bytes | memoryview]) -> Any:
    if data[:1] not in (b"1", b"2"):
        raise ValueError("The stored content is not in a known format.")
    line_end = data.index(b"\n")
    position = line_end + 1

    def untag(tagged: dict[str, Any]) -> Any:
        nonlocal position
        if record := tagged.pop("@", None):
            return _RECORDS[record](**tagged)
        ((name, value),) = tagged.items()
        if name == "dict":
            return dict(value)
        if name == "text":
            return value.decode(errors="surrogatepass")
        if name == "bytes":
            position += value
            return data[position - value : position]
        if name == "part":
            index, size = value
            if index >= len(parts) or len(parts[index]) != size:
                raise ValueError("A part of the stored content is missing or incomplete.")
            return bytes(parts[index])
        if name == "charset":
            charset = Charset()
            vars(charset).update(value)
            return charset
        return _FROM_TEXT[name][1](value)

    value = json.loads(data[1:line_end], object_hook=untag)
    if position != len(data):
        raise ValueError("The stored content is incomplete.")
    return value


_FORMAT_1_FIELDS = (
    *("subject", "from_email", "to", "cc", "bcc", "reply_to", "recipients", "date", "message_id"),
    *("headers", "body", "alternatives", "attachments", "form", "extras", "mime"),
)


def _from_format_1(values: list[Any]) -> Content:
    named = dict(zip(_FORMAT_1_FIELDS, values, strict=True))
    named["alternatives"] = [Body(*pair) for pair in named["alternatives"] or ()]
    named["attachments"] = [_attachment_from_format_1(*one) for one in named["attachments"]]
    return Content(**named)


def _attachment_from_format_1(
    kind: str, filename: str | None, content: Any, mimetype: str | None
) -> Attachment | Mime:
    if kind == "part":
        return Mime.of(content)
    if kind == "parsed":
        content = Mime.of(content)
    elif kind == "nested":
        content = Content.loads(content)
    return Attachment(filename, content, mimetype)
