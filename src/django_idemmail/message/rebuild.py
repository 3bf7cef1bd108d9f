"""Turn content back into a Django message."""

import copy
import email
import email.policy
import hashlib
import re
from email.message import Message, MIMEPart
from email.mime.base import MIMEBase
from typing import Any

import django
from django.core.mail import EmailAlternative, EmailAttachment, EmailMultiAlternatives

from django_idemmail.message.content import Attachment, Content, Mime

MODERN_EMAIL_API = django.VERSION >= (6, 0)


class RebuiltMessage(EmailMultiAlternatives):
    """Has the content's fields, and the same Date and Message-ID however often it is built."""

    def __init__(self, content: Content, *, repeatable: bool = False) -> None:
        """With `repeatable`, it has the same MIME boundaries too, in any process."""
        super().__init__(
            to=content.to,
            cc=content.cc,
            bcc=content.bcc,
            reply_to=content.reply_to,
            headers=dict(content.headers),
        )
        # Set directly, because the constructor would replace None, which Anymail gives a meaning.
        vars(self).update(
            content.form | content.extras | content.opaque,
            subject=content.subject,
            body=content.body,
            from_email=content.from_email,
            alternatives=[
                EmailAlternative(one.content, one.mimetype) for one in content.alternatives
            ],
            attachments=[_attachment(one, repeatable) for one in content.attachments],
        )
        self._stamps = {"Date": content.date, "Message-ID": content.message_id}
        self._recipients, self._listed = content.recipients, super().recipients()
        self._captured_headers = self._header_fields() if content.mime is not None else {}
        self._boundary = _digits_of(content) if repeatable else ""
        self._mime = content.mime
        self._opaque = tuple(content.opaque)

    def __getstate__(self) -> dict[str, Any]:
        # Backends that copy or pickle their messages would choke on a request.
        return {name: value for name, value in vars(self).items() if name not in self._opaque}

    def recipients(self) -> list[str]:
        """A service may change the fields. Whom a subclass had added or left out stays so."""
        if (listed := super().recipients()) == self._listed:
            return list(self._recipients)
        left_out = set(self._listed) - set(self._recipients)
        added = [one for one in self._recipients if one not in self._listed]
        return [*(one for one in listed if one not in left_out), *added]

    def _header_fields(self) -> dict[str, Any]:
        lists = {"To": self.to, "Cc": self.cc, "Reply-To": self.reply_to}
        joined = {name: ", ".join(addresses) for name, addresses in lists.items()}
        return {"Subject": self.subject, "From": self.from_email, **joined, **self.extra_headers}

    def _verbatim(self, source: bytes) -> "_Verbatim":
        mime, before, now = _Verbatim.of(source), self._captured_headers, self._header_fields()
        for name in {**before, **now}:
            if before.get(name) != now.get(name):
                del mime[name]
                if now.get(name):
                    mime[name] = str(now[name])
        return mime

    def message(self, **kwargs: Any) -> Any:
        if self._mime is not None:
            return self._verbatim(self._mime)
        # The stamps stay out of `extra_headers`, where some Anymail services would refuse them.
        given = {name.lower() for name in self.extra_headers}
        stamped = copy.copy(self)
        stamped.extra_headers = {
            **{name: value for name, value in self._stamps.items() if name.lower() not in given},
            **self.extra_headers,
        }
        mime = EmailMultiAlternatives.message(stamped, **kwargs)
        if self._boundary:
            set_boundaries(mime, self._boundary)
        return mime


class _Verbatim(Message):
    """Serialises to the bytes that it was parsed from, so that a signature holds.

    Only changes to its own headers take effect.
    """

    source = b""
    parsed_headers: list[tuple[str, Any]]

    @classmethod
    def of(cls, source: bytes) -> "_Verbatim":
        parsed = cls()
        vars(parsed).update(vars(email.message_from_bytes(source)), source=source)
        parsed.parsed_headers = list(parsed.raw_items())
        return parsed

    def as_bytes(self, *args: Any, **kwargs: Any) -> bytes:
        if (headers := list(self.raw_items())) == self.parsed_headers:
            return self.source
        policy = email.policy.SMTP
        lines = [
            f"{name}: {value}\r\n".encode(errors="surrogateescape")
            if (name, value) in self.parsed_headers
            else policy.fold_binary(*policy.header_store_parse(name, str(value)))
            for name, value in headers
        ]
        return b"".join([*lines, b"\r\n", Mime.of(self.source).payload])


class _LegacyPart(MIMEBase):
    """Django 5.2 attaches only MIMEBase, whose own constructor does not suit the parser."""

    def __init__(self, policy: Any = email.policy.compat32) -> None:
        Message.__init__(self, policy)


def parse_part(source: Mime) -> Message:
    if MODERN_EMAIL_API:
        return email.message_from_bytes(bytes(source), MIMEPart, policy=email.policy.default)
    return email.message_from_bytes(bytes(source), _LegacyPart)


def has_parts(part: Message) -> bool:
    """False for an attached message, and for a multipart with no boundary to divide it."""
    return part.is_multipart() and part.get_content_maintype() == "multipart"


def _restore_part(source: Mime) -> Message:
    """The part as it was serialised. In two cases the parser finds a line more than it had."""
    whole = parse_part(source)
    for multipart in list(filter(has_parts, whole.walk())):
        children: Any = multipart.get_payload()
        # With no parts at all, it was written with one line between its boundaries.
        if len(children) == 1 and not children[0].keys():
            boundary = re.escape(f"--{multipart.get_boundary()}".encode(errors="replace"))
            if re.search(rb"%b(\r?\n){2}%b--" % (boundary, boundary), source.payload):
                children.clear()
        # An undivided multipart is given the line break that belongs to the next boundary.
        for child in children:
            while child.is_multipart() and not has_parts(child):
                child = child.get_payload()[-1]
            if child.get_content_maintype() == "multipart" and not child.is_multipart():
                child.set_payload(re.sub(r"\r?\n\Z", "", child.get_payload()))
    return whole


def _attachment(attachment: Attachment | Mime, repeatable: bool) -> Any:
    if isinstance(attachment, Mime):
        return _restore_part(attachment)
    given: Any = attachment.content
    if isinstance(given, Mime):
        given = _restore_part(given)
    elif isinstance(given, Content):
        given = RebuiltMessage(given, repeatable=repeatable)
    return EmailAttachment(attachment.filename, given, attachment.mimetype)  # type: ignore[arg-type]


def _digits_of(content: Content) -> str:
    """Content cannot hold its own digest, so these are as safe as random ones."""
    return f"{int.from_bytes(hashlib.sha256(content.dumps()).digest()) % 10**16:016}"


def set_boundaries(mime: Message, digits: str) -> None:
    for number, part in enumerate(mime.walk()):
        if has_parts(part) and not part.get_boundary():
            part.set_boundary(f"==============={digits}{number:03}==")
