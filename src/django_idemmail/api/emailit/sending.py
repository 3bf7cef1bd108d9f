"""The bodies of a send and of a forward, and the emails that they ask for."""

import html
import re
from typing import Any

from rest_framework import serializers

from django_idemmail.accept.outgoing import Outgoing
from django_idemmail.api import fields
from django_idemmail.api.compose import MOST_ATTACHMENTS, Attachment, Composer, message_of
from django_idemmail.api.emailit import shapes
from django_idemmail.api.errors import ApiError, Cause
from django_idemmail.message.content import Content
from django_idemmail.models import Email

_MOST_ENTRIES = 100
_HEADER_NAME = re.compile(r"[!-9;-~]{1,76}")
# These would change who gets the email, whom it is from, or how its body is read. A key
# belongs in the request's headers, and would protect nothing here.
_RESERVED_HEADER = re.compile(
    r"from|sender|to|cc|bcc|reply-to|subject|return-path|mime-version|resent-.*|x-emailit-.*"
    r"|content-(type|transfer-encoding|disposition)|idempotency-key",
    re.IGNORECASE,
)
_OVERWRITTEN_HEADERS = ("date", "message-id")


class Strings(fields.Object):
    def to_internal_value(self, data: Any) -> Any:
        if isinstance(data, dict):
            if len(data) > _MOST_ENTRIES:
                raise serializers.ValidationError(f"There may be {_MOST_ENTRIES} entries.")
            data = {name: value for name, value in data.items() if value is not None}
        return super().to_internal_value(data)


class AttachmentBody(fields.Body):
    filename = fields.Line(max_length=255)
    url = fields.Unsupported("Attachments are never downloaded: send `content`, in base64.")
    content = fields.Base64(allow_blank=True)
    content_type = fields.MediaType(required=False)
    content_id = fields.Line(required=False, max_length=255)
    encoding = fields.OneOf(["base64"], required=False, allow_blank=True)


class SendBody(fields.Body):
    from_ = fields.Address(required=False)
    to = fields.Addresses(required=False)
    cc = fields.Addresses(required=False)
    bcc = fields.Addresses(required=False)
    reply_to = fields.Addresses(required=False)
    subject = fields.Line(required=False)
    html = fields.Text(required=False)
    text = fields.Text(required=False)
    template = fields.Line(required=False)
    variables = fields.Object(required=False)
    attachments = fields.Items(child=AttachmentBody(), required=False, max_length=MOST_ATTACHMENTS)
    headers = Strings(child=fields.Line(allow_blank=True, max_length=8000), required=False)
    meta = Strings(child=fields.Text(allow_blank=True, max_length=2000), required=False)
    scheduled_at = fields.Time(required=False)
    tracking = fields.Unsupported(fields.NO_TRACKING)

    def validate_headers(self, headers: dict[str, str]) -> dict[str, str]:
        for name in headers:
            if not _HEADER_NAME.fullmatch(name):
                raise serializers.ValidationError(f"{name[:100]!r} is not the name of a header.")
            if _RESERVED_HEADER.fullmatch(name):
                raise serializers.ValidationError(f"{name} cannot be set as a custom header.")
        return {n: value for n, value in headers.items() if n.lower() not in _OVERWRITTEN_HEADERS}

    def validate_meta(self, meta: dict[str, str]) -> dict[str, str]:
        if any(len(name) > 200 for name in meta):
            raise serializers.ValidationError("A name may have 200 characters.")
        return meta


class ForwardBody(fields.Body):
    to = fields.Addresses()
    from_ = fields.Address(required=False)
    subject = fields.Line(required=False)
    include_headers = fields.Flag(required=False)
    comment = fields.Prose(required=False)
    body = fields.Prose(required=False, help_text="Another name for `comment`.")
    html = fields.Prose(required=False, help_text="The comment, as HTML.")
    text = fields.Prose(required=False, help_text="Another name for `comment`.")


def to_send(composer: Composer, body: dict[str, Any]) -> Outgoing:
    data = fields.validated(SendBody, body)
    template = composer.template(data["template"]) if data.get("template") else None
    sender, to, reply_to = data.get("from"), data.get("to"), data.get("reply_to", [])
    content = {part: data[part] for part in ("subject", "html", "text") if data.get(part)}
    if template or data.get("variables"):
        parts = (template.parts if template else {}) | content
        addresses = {"from_email": sender, "to": to, "reply_to": reply_to}
        parts |= {part: "" for part, given in addresses.items() if given}
        filled = composer.fill(parts, data.get("variables", {}))
        sender, to = sender or filled.from_email, to or filled.to
        reply_to = reply_to or filled.reply_to
        content = {"subject": filled.subject, "html": filled.html, "text": filled.text}
    subject, text, markup = (content.get(part, "") for part in ("subject", "text", "html"))
    fields.require(from_=sender, to=to, subject=subject, html_or_text=text or markup)
    attachments = [
        Attachment(
            one["filename"],
            one["content"] or b"",
            one.get("content_type", ""),
            one.get("content_id", ""),
        )
        for one in data.get("attachments", ())
    ]
    return composer.outgoing(
        *message_of(
            subject,
            text,
            markup,
            attachments,
            from_email=sender,
            to=to,
            cc=data.get("cc"),
            bcc=data.get("bcc"),
            reply_to=[] if reply_to == [sender] else reply_to,
            headers=data.get("headers"),
        ),
        when=data.get("scheduled_at"),
        meta=data.get("meta") or None,
        template_id=template.pk if template else None,
    )


def to_forward(
    composer: Composer, original: Email, content: Content, body: dict[str, Any]
) -> Outgoing:
    data = fields.validated(ForwardBody, body)
    fields.require(to=data["to"])
    if content.sealed or "template_id" in content.extras:
        problem = "Its content was built by its own class or by the service, and is not known here."
        raise ApiError(Cause.WRONG_STATE, problem, title="Cannot forward email")
    bodies = shapes.body(content)
    text, markup, subject = bodies["text"] or "", bodies["html"] or "", original.subject
    comment = fields.either(data, "comment", "body", "text") or ""
    quoted = _quoted_headers(original, content) if data.get("include_headers") else ""
    if preface := "\n\n".join(filter(None, [comment, quoted])):
        text = f"{preface}\n\n{text}" if text or not markup else ""
    if data.get("html") or (markup and preface):
        lead = data.get("html") or _as_html(comment)
        markup = lead + _as_html(quoted) + (markup or _as_html(bodies["text"] or ""))
    if quoted:
        subject = f"Fwd: {subject}"
    message, _ = message_of(
        data.get("subject") or subject,
        text,
        markup,
        from_email=data.get("from") or original.from_email,
        to=data["to"],
        reply_to=content.reply_to,
    )
    return composer.outgoing(message, content.attachments, original_id=original.pk)


def _quoted_headers(original: Email, content: Content) -> str:
    lines = {
        "From": original.from_email,
        "Date": content.date,
        "Subject": original.subject,
        "To": ", ".join(content.to),
        "Cc": ", ".join(content.cc),
    }
    given = [f"{name}: {value}" for name, value in lines.items() if value]
    return "\n".join(["---------- Forwarded message ----------", *given])


def _as_html(text: str) -> str:
    return "<p>{}</p>\n".format("<br>\n".join(html.escape(text).splitlines())) if text else ""
