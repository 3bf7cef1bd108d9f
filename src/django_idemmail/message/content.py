from dataclasses import dataclass, field
from typing import Any, Self

from django.core.mail import EmailMessage

from django_idemmail.message import codec
from django_idemmail.message.addresses import mailbox

# The kinds of attachment. Each is stored as [kind, filename, content, mimetype].
FILE = "file"  # content: str or bytes
PART = "part"  # content: a serialised MIME part that the caller built, headers and all
PARSED = "parsed"  # content: a serialised email.message.Message, to attach as a message
NESTED = "nested"  # content: the dumped snapshot of an attached Django message

_STORED = (
    "subject",
    "from_email",
    "to",
    "cc",
    "bcc",
    "reply_to",
    "recipients",
    "date",
    "message_id",
    "headers",
    "body",
    "alternatives",
    "attachments",
    "form",
    "extras",
    "mime",
)


@dataclass(kw_only=True, slots=True, repr=False, eq=False)  # No repr: bodies stay out of logs.
class Content:
    """A message as it was at `send()`."""

    subject: str | None
    from_email: str | None
    to: list[str]
    cc: list[str]
    bcc: list[str]
    reply_to: list[str]
    recipients: list[str]
    """What `recipients()` returned; a subclass may have its own idea."""
    date: str
    message_id: str
    headers: dict[str, Any] = field(default_factory=dict)
    body: Any = ""
    alternatives: list[list[Any]] = field(default_factory=list)
    attachments: list[list[Any]] = field(default_factory=list)
    form: dict[str, str] = field(default_factory=dict)
    """Attributes that steer Django's MIME builder, such as `content_subtype` and `encoding`."""
    extras: dict[str, Any] = field(default_factory=dict)
    """Attributes meant for the service, such as Anymail's `template_id`."""
    mime: bytes | None = None
    """Only for a sealed message: the bytes that it built for itself."""

    # The rest lasts only as long as the process that called send().
    origin: EmailMessage | None = None
    """Only for a sealed message: a copy that can build `mime`."""
    opaque: dict[str, Any] = field(default_factory=dict)
    """Attributes that cannot be stored, such as a request."""
    complete: bool = True
    """False if a service would miss one of the opaque attributes."""

    @property
    def sealed(self) -> bool:
        """The message builds its own MIME (it may sign or encrypt), so is never rebuilt."""
        return self.mime is not None or self.origin is not None

    def sender(self) -> str:
        return mailbox(self.from_email) if self.from_email else ""

    def mailboxes(self) -> list[str]:
        return list(dict.fromkeys(map(mailbox, self.recipients)))

    def dumps(self) -> bytes:
        values = {name: getattr(self, name) for name in _STORED}
        if self.sealed:  # What was encrypted must not be stored in the clear beside it.
            values.update(body="", alternatives=[], attachments=[], extras={})
        return codec.dumps(list(values.values()))

    @classmethod
    def loads(cls, data: bytes | memoryview) -> Self:
        return cls(**dict(zip(_STORED, codec.loads(bytes(data)), strict=True)))
