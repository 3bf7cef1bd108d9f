"""Turn a snapshot back into a Django message."""

import copy
import email
import email.policy
from email.message import Message, MIMEPart
from email.mime.base import MIMEBase
from typing import Any

import django
from django.core.mail import EmailAlternative, EmailAttachment, EmailMultiAlternatives

from django_idemmail.message.content import NESTED, PARSED, PART, Content

MODERN_EMAIL_API = django.VERSION >= (6, 0)


class RebuiltMessage(EmailMultiAlternatives):
    """Has the snapshot's fields, and the same Date and Message-ID however often it is built."""

    def __init__(self, snapshot: Content) -> None:
        super().__init__(
            to=snapshot.to,
            cc=snapshot.cc,
            bcc=snapshot.bcc,
            reply_to=snapshot.reply_to,
            headers=dict(snapshot.headers),
        )
        # Set directly, because the constructor would replace None, which Anymail gives a meaning.
        vars(self).update(
            snapshot.form | snapshot.extras | snapshot.opaque,
            subject=snapshot.subject,
            body=snapshot.body,
            from_email=snapshot.from_email,
            alternatives=[EmailAlternative(*pair) for pair in snapshot.alternatives],
            attachments=[_attachment(*attachment) for attachment in snapshot.attachments],
        )
        self._stamps = {"Date": snapshot.date, "Message-ID": snapshot.message_id}
        self._recipients = snapshot.recipients
        self._mime = snapshot.mime
        self._opaque = tuple(snapshot.opaque)

    def __getstate__(self) -> dict[str, Any]:
        # Backends that copy or pickle their messages would choke on a request.
        return {name: value for name, value in vars(self).items() if name not in self._opaque}

    def recipients(self) -> list[str]:
        return list(self._recipients)

    def message(self, **kwargs: Any) -> Any:
        if self._mime is not None:
            return _Verbatim.of(self._mime)
        # The stamps stay out of `extra_headers`, where some Anymail services would refuse them.
        given = {name.lower() for name in self.extra_headers}
        stamped = copy.copy(self)
        stamped.extra_headers = {
            **{name: value for name, value in self._stamps.items() if name.lower() not in given},
            **self.extra_headers,
        }
        return EmailMultiAlternatives.message(stamped, **kwargs)


class _Verbatim(Message):
    """Serialises to the very bytes that it was parsed from, so that a signature holds."""

    source = b""

    @classmethod
    def of(cls, source: bytes) -> "_Verbatim":
        parsed = cls()
        vars(parsed).update(vars(email.message_from_bytes(source)), source=source)
        return parsed

    def as_bytes(self, *args: Any, **kwargs: Any) -> bytes:
        return self.source


class _LegacyPart(MIMEBase):
    """Django 5.2 attaches only MIMEBase, whose own constructor does not suit the parser."""

    def __init__(self, policy: Any = email.policy.compat32) -> None:
        Message.__init__(self, policy)


def parse_part(source: bytes) -> Message:
    if MODERN_EMAIL_API:
        return email.message_from_bytes(source, MIMEPart, policy=email.policy.default)
    return email.message_from_bytes(source, _LegacyPart)


def _attachment(kind: str, filename: str | None, content: Any, mimetype: str | None) -> Any:
    if kind == PART:
        return parse_part(content)
    if kind == PARSED:
        content = parse_part(content)
    elif kind == NESTED:
        content = RebuiltMessage(Content.loads(content))
    return EmailAttachment(filename, content, mimetype)  # type: ignore[arg-type]
