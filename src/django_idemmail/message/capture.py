"""Take the snapshot of a Django message."""

import copy
from datetime import UTC, datetime
from email.generator import BytesGenerator
from email.message import Message
from email.utils import format_datetime, make_msgid
from functools import lru_cache
from io import BytesIO
from typing import Any

from django.conf import settings
from django.core.mail import DNS_NAME, EmailMessage, EmailMultiAlternatives
from django.utils import timezone

from django_idemmail.message.codec import Unstorable, freeze
from django_idemmail.message.content import FILE, NESTED, PARSED, PART, Content

KEY_HEADER = "idempotency-key"

ANYMAIL_ATTRIBUTES = (
    "envelope_sender",
    "esp_extra",
    "merge_data",
    "merge_global_data",
    "merge_headers",
    "merge_metadata",
    "metadata",
    "send_at",
    "tags",
    "template_id",
    "track_clicks",
    "track_opens",
)
_FORM = ("content_subtype", "encoding", "mixed_subtype", "alternative_subtype")
_NOT_EXTRAS = frozenset(
    {
        *_FORM,
        *ANYMAIL_ATTRIBUTES,
        *("subject", "body", "from_email", "to", "cc", "bcc", "reply_to", "extra_headers"),
        *("alternatives", "attachments", "connection", "message", "anymail_status"),
        *("idempotency_key", "idempotency_metadata", "idemmail_status", "send_immediately"),
    }
)
_BUILDER_METHODS = [
    name
    for name in dir(EmailMultiAlternatives)
    if name == "message" or name.startswith(("_add_", "_create_", "_set_", "_idna_"))
]


def capture(message: EmailMessage, *, all_attributes: bool = False) -> Content:
    """Copy a message, less its key. No MIME is built.

    `all_attributes` is for other people's backends, which may read any attribute at all.
    """
    headers = {
        name: value for name, value in message.extra_headers.items() if name.lower() != KEY_HEADER
    }
    given = {name.lower(): value for name, value in headers.items()}
    zone = timezone.get_current_timezone() if settings.EMAIL_USE_LOCALTIME else UTC
    snapshot = Content(
        subject=None if message.subject is None else str(message.subject),
        from_email=None if message.from_email is None else str(message.from_email),
        to=list(map(str, message.to)),
        cc=list(map(str, message.cc)),
        bcc=list(map(str, message.bcc)),
        reply_to=list(map(str, message.reply_to)),
        recipients=list(map(str, message.recipients())),
        date=format_datetime(datetime.now(zone)),
        message_id=str(given.get("message-id") or make_msgid(domain=str(DNS_NAME))),
    )
    sealed = _builds_own_mime(type(message)) or "message" in vars(message)  # type: ignore[arg-type]
    try:
        _capture_content(message, headers, snapshot)
    except Unstorable:
        sealed = True
    if sealed:
        snapshot.origin = copy.copy(message)
        snapshot.origin.extra_headers = headers
    _capture_extras(message, snapshot, all_attributes)
    return snapshot


@lru_cache(maxsize=256)
def _builds_own_mime(cls: type) -> bool:
    return any(
        getattr(cls, name).__module__ != EmailMessage.__module__
        for name in _BUILDER_METHODS
        if hasattr(cls, name)
    )


def _capture_content(message: EmailMessage, headers: dict[str, Any], snapshot: Content) -> None:
    snapshot.headers = freeze(headers)
    snapshot.body = freeze(message.body)
    if isinstance(message, EmailMultiAlternatives):
        snapshot.alternatives = freeze(message.alternatives)
    snapshot.attachments = [_attachment(attachment) for attachment in message.attachments]
    for name in _FORM:
        value = getattr(message, name, None)
        if value is not None and value != getattr(EmailMultiAlternatives, name, None):
            snapshot.form[name] = freeze(value)
    snapshot.form.setdefault("encoding", settings.DEFAULT_CHARSET)


def _attachment(attachment: Any) -> list[Any]:
    if isinstance(attachment, Message):
        return [PART, None, _serialise(attachment), None]
    filename, content, mimetype = attachment
    if isinstance(content, Message):
        return [PARSED, freeze(filename), _serialise(content), mimetype]
    if isinstance(content, EmailMessage):
        nested = capture(content)
        if nested.sealed:
            raise Unstorable("The attached message builds its own MIME.")
        return [NESTED, freeze(filename), nested.dumps(), mimetype]
    return [FILE, freeze(filename), freeze(content), freeze(mimetype)]


def _serialise(part: Message) -> bytes:
    # Headers stay unfolded here, because Django folds them when it renders the whole.
    buffer = BytesIO()
    BytesGenerator(buffer, mangle_from_=False, maxheaderlen=0).flatten(part)
    return buffer.getvalue()


def _capture_extras(message: EmailMessage, snapshot: Content, all_attributes: bool) -> None:
    names = [name for name in ANYMAIL_ATTRIBUTES if hasattr(message, name)]
    if all_attributes:
        names += [name for name in vars(message) if name not in _NOT_EXTRAS and name[0] != "_"]
    for name in names:
        value = getattr(message, name)
        if isinstance(value, type) and value.__name__ == "UNSET":  # Anymail's "not given".
            continue
        try:
            snapshot.extras[name] = freeze(value)
        except (Unstorable, RecursionError):
            snapshot.opaque[name] = value
            if name in ANYMAIL_ATTRIBUTES:
                snapshot.complete = False
