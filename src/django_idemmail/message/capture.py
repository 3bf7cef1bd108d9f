"""Copy a Django message into plain values."""

import copy
from collections.abc import Mapping
from datetime import UTC, date, datetime
from decimal import Decimal
from email.charset import Charset
from email.generator import BytesGenerator
from email.message import Message
from email.utils import format_datetime, make_msgid
from functools import lru_cache
from io import BytesIO
from typing import Any
from uuid import UUID

from django.conf import settings
from django.core.mail import DNS_NAME, EmailMessage, EmailMultiAlternatives
from django.utils import timezone
from django.utils.functional import Promise

from django_idemmail import private
from django_idemmail.message.content import Attachment, Body, Content, Mime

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
OWN_ATTRIBUTES = (
    *("idempotency_key", "idempotency_metadata", "idempotency_ttl", "about"),
    *("send_immediately", "send_by", "send_priority", "send_through"),
)
_FORM = ("content_subtype", "encoding", "mixed_subtype", "alternative_subtype")
_NOT_EXTRAS = frozenset(
    {
        *_FORM,
        *ANYMAIL_ATTRIBUTES,
        *("subject", "body", "from_email", "to", "cc", "bcc", "reply_to", "extra_headers"),
        *("alternatives", "attachments", "connection", "message", "anymail_status"),
        *("idempotency_key", "idempotency_metadata", "idempotency_ttl"),
        *("idemmail_status", "send_immediately"),
    }
)
_SCALARS = (str, int, float, bool, type(None))


class Unstorable(TypeError):
    pass


def capture(message: EmailMessage, *, all_attributes: bool = False) -> Content:
    """Copy a message, less its key. No MIME is built.

    `all_attributes` is for other people's backends, which may read any attribute at all.
    """
    headers = {
        name: value for name, value in message.extra_headers.items() if name.lower() != KEY_HEADER
    }
    given = {name.lower(): value for name, value in headers.items()}
    zone = timezone.get_current_timezone() if settings.EMAIL_USE_LOCALTIME else UTC
    content = Content(
        subject=None if message.subject is None else str(message.subject),
        from_email=None if message.from_email is None else str(message.from_email),
        to=list(map(str, message.to or ())),
        cc=list(map(str, message.cc or ())),
        bcc=list(map(str, message.bcc or ())),
        reply_to=list(map(str, message.reply_to or ())),
        recipients=list(map(str, message.recipients())),
        date=format_datetime(datetime.now(zone)),
        message_id=str(given.get("message-id") or make_msgid(domain=str(DNS_NAME))),
    )
    sealed = _builds_own_mime(type(message)) or "message" in vars(message)  # type: ignore[arg-type]
    try:
        _capture_parts(message, headers, content)
    except Unstorable:
        sealed = True
    if sealed:
        content.origin = copy.copy(message)
        content.origin.extra_headers = headers
    _capture_extras(message, content, all_attributes)
    return content


@lru_cache(maxsize=256)
def _builds_own_mime(cls: type) -> bool:
    return any(
        getattr(cls, name).__module__ != EmailMessage.__module__
        for name in private.MIME_BUILDERS
        if hasattr(cls, name)
    )


def _capture_parts(message: EmailMessage, headers: dict[str, Any], content: Content) -> None:
    content.headers = {_freeze_key(name): _header(value) for name, value in headers.items()}
    content.body = freeze(message.body)
    if isinstance(message, EmailMultiAlternatives):
        content.alternatives = [Body(*pair) for pair in freeze(message.alternatives or ())]
    content.attachments = [_attachment(attachment) for attachment in message.attachments or ()]
    for name in _FORM:
        value = getattr(message, name, None)
        if value is not None and value != getattr(EmailMultiAlternatives, name, None):
            content.form[name] = copy.copy(value) if type(value) is Charset else freeze(value)
    content.form.setdefault("encoding", settings.DEFAULT_CHARSET)


def _header(value: Any) -> Any:
    try:
        return freeze(value)
    except Unstorable:
        if isinstance(value, list | tuple):  # Django 6 takes a list of `Address` as it is.
            raise
        return str(value)  # As Django does with a `Header`, an `Address` or any other object.


def _attachment(attachment: Any) -> Attachment | Mime:
    if isinstance(attachment, Message):
        return serialise(attachment)
    filename, given, mimetype = attachment
    if isinstance(given, Message):
        given = serialise(given)
    elif isinstance(given, EmailMessage):
        given = capture(given)
        if given.sealed:
            raise Unstorable("The attached message builds its own MIME.")
    else:
        given = freeze(given)
    return Attachment(freeze(filename), given, freeze(mimetype))


def serialise(part: Message) -> Mime:
    # Headers stay unfolded here, because Django folds them when it renders the whole.
    buffer = BytesIO()
    BytesGenerator(buffer, mangle_from_=False, maxheaderlen=0).flatten(part)
    return Mime.of(buffer.getvalue())


def is_unset(value: Any) -> bool:
    """Anymail's "not given"."""
    return isinstance(value, type) and value.__name__ == "UNSET"


def _capture_extras(message: EmailMessage, content: Content, all_attributes: bool) -> None:
    names = [name for name in ANYMAIL_ATTRIBUTES if hasattr(message, name)]
    if all_attributes:
        names += [name for name in vars(message) if name not in _NOT_EXTRAS and name[0] != "_"]
    for name in names:
        value = getattr(message, name)
        if is_unset(value):
            continue
        try:
            content.extras[name] = freeze(value)
        except (Unstorable, RecursionError):
            content.opaque[name] = value
            if name in ANYMAIL_ATTRIBUTES:
                content.complete = False


def freeze(value: Any) -> Any:
    """A copy made only of storable types, with lazy strings evaluated."""
    if type(value) in _SCALARS:
        return value
    if isinstance(value, list | tuple):
        return [freeze(item) for item in value]
    if isinstance(value, Mapping):
        return {_freeze_key(key): freeze(item) for key, item in value.items()}
    if isinstance(value, Promise):
        return str(value)
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    if isinstance(value, (*_SCALARS, date, Decimal, UUID)):
        return value
    raise Unstorable(f"A value of type {type(value).__name__} cannot be stored.")


def _freeze_key(key: Any) -> Any:
    if isinstance(key, tuple):
        raise Unstorable("A tuple cannot be stored as a dict key.")
    return freeze(key)
