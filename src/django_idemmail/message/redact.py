"""A message without one person's address, fit to be sent to its other recipients."""

import email
import email.policy
import re
from dataclasses import replace
from email.encoders import encode_base64
from email.message import Message
from email.utils import formataddr, getaddresses
from typing import Any

from django.conf import settings

from django_idemmail.message.capture import serialise
from django_idemmail.message.content import Attachment, Body, Content, Mime
from django_idemmail.message.mentions import ERASED, Mentions
from django_idemmail.message.read import bare_type

_TEXT_TYPE = re.compile(r"(text|message)/.*|.*[/+](json|xml|csv|ics)")
_ADDRESS_HEADER = re.compile(r"(.*-)?(from|sender|to|cc|bcc)|return-path", re.IGNORECASE)


class Redaction:
    def __init__(self, original: Content, mentions: Mentions) -> None:
        self._mentions = mentions
        self.complete = True
        """False if the address stays where a change would do damage: a signed message, a PDF."""
        self.content = self._message(original)
        self.changed = self.content.dumps() != original.dumps()

    def _message(self, content: Content) -> Content:
        without, is_address = self._mentions.without, self._mentions.is_address
        if content.mime is not None and self._mime(source := Mime.of(content.mime)) is not source:
            self.complete = False
        to, cc, bcc = without([content.to, content.cc, content.bcc])
        if content.to and not to:  # Most HTTP services insist on one.
            if cc:
                to, cc = cc, []
            elif len(bcc) == 1:
                to, bcc = bcc, []
        sender = content.from_email
        headers = {name: self._header(name, value) for name, value in content.headers.items()}
        return replace(
            content,
            subject=without(content.subject),
            from_email=without(str(settings.DEFAULT_FROM_EMAIL) if is_address(sender) else sender),
            to=to,
            cc=cc,
            bcc=bcc,
            reply_to=without(content.reply_to),
            recipients=without(content.recipients),
            message_id=without(content.message_id),
            headers={
                name: new for name, new in headers.items() if new or not content.headers[name]
            },
            body=without(content.body),
            alternatives=[Body(without(one.content), one.mimetype) for one in content.alternatives],
            attachments=list(map(self._attachment, content.attachments)),
            extras=without({k: v for k, v in content.extras.items() if not is_address(v)}),
        )

    def _header(self, name: str, value: Any) -> Any:
        mentions = self._mentions
        if isinstance(value, str) and _ADDRESS_HEADER.fullmatch(name) and mentions.found_in(value):
            others = (pair for pair in getaddresses([value]) if not mentions.is_address(pair[1]))
            value = ", ".join(map(formataddr, others))
        return mentions.without(value)

    def _attachment(self, attachment: Attachment | Mime) -> Attachment | Mime:
        if isinstance(attachment, Mime):
            return self._mime(attachment)
        given, name = attachment.content, attachment.filename
        if isinstance(given, Content):
            given = self._message(given)
        elif isinstance(given, Mime):
            given = self._mime(given)
        else:
            given = self._file(given, attachment.mimetype or "")
        return Attachment(name and self._mentions.name_without(name), given, attachment.mimetype)

    def _file(self, data: Any, mimetype: str) -> Any:
        redacted = self._mentions.without(data)
        if redacted == data or _TEXT_TYPE.fullmatch(bare_type(mimetype)):
            return redacted
        self.complete = False
        return data

    def _mime(self, source: Mime) -> Mime:
        """The same object, if it does not have the address."""
        whole = email.message_from_bytes(bytes(source), policy=email.policy.default)
        if sum(map(self._part, list(whole.walk()))):
            source = serialise(whole)
        return source

    def _part(self, part: Message) -> bool:
        """Say whether it has the address."""
        without = self._mentions.without
        names = {name for name, value in part.items() if self._mentions.found_in(str(value))}
        for name in names:
            values = [without(str(value)) for value in part.get_all(name, ())]
            del part[name]
            for value in values:
                part[name] = value
        data = part.get_payload(decode=True)
        if not (in_payload := self._mentions.found_in(data)):
            return bool(names)
        if (redacted := self._file(data, part.get_content_type())) != data:
            del part["Content-Transfer-Encoding"]
            part.set_payload(redacted)
            encode_base64(part)
        return in_payload


def keep_place(redacted: Content, original: Content) -> None:
    """For an email that some have got: the rest must not pass for all of its recipients."""
    if len(redacted.recipients) < len(original.recipients):
        redacted.recipients.append(ERASED)
        redacted.bcc.append(ERASED)
