"""Emailit's API, version 2."""

from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from django.utils import timezone

from django_idemmail.exceptions import UnsupportedMessage
from django_idemmail.keys import explicit
from django_idemmail.transports.attempt import Envelope, Fault
from django_idemmail.transports.http.backend import Complaint, HTTPTransport, as_text
from django_idemmail.transports.http.fields import Attachment, Fields, refuse
from django_idemmail.transports.http.reply import Reply, seconds_to_wait

MOST_RECIPIENTS = 50
_IN_PROGRESS = (409, "Idempotency key in progress")
_FAULTS = {
    _IN_PROGRESS: Fault.UNKNOWN,
    (503, "Idempotency unavailable"): Fault.OUTAGE,  # Documented as not processed.
    (403, "Workspace not verified"): Fault.ACCOUNT,
    (404, "Not Found"): Fault.ACCOUNT,  # Of the path.
    (404, "Template not found"): Fault.MESSAGE,
    (422, "Domain not verified"): Fault.POLICY,
    (429, "Daily limit exceeded"): Fault.ACCOUNT,
}
_TRACKING = {"track_opens": "loads", "track_clicks": "clicks"}


class EmailBackend(HTTPTransport):
    supports = replace(HTTPTransport.supports, scheduling=True, metadata=True, dialect="Emailit")
    default_base_url = "https://api.emailit.com"
    version = "v2"
    send_path = "/emails"
    id_field = "id"
    metadata_field = "meta"

    def payload(self, fields: Fields) -> dict[str, Any]:
        given = fields.attributes(
            "template_id", "merge_global_data", "metadata", "send_at", *_TRACKING
        )
        if not fields.to:
            raise refuse("a message with no address in 'to'")
        if max(map(len, (fields.to, fields.cc, fields.bcc))) > MOST_RECIPIENTS:
            raise refuse(f"more than {MOST_RECIPIENTS} addresses in each of to, cc and bcc")
        for name in fields.headers:
            if name.lower().startswith("x-emailit-"):
                raise refuse(f"the header {name}")
        payload = {
            "from": fields.from_email,
            "to": fields.to,
            "cc": fields.cc,
            "bcc": fields.bcc,
            "reply_to": fields.reply_to,
            "subject": fields.subject,
            "text": fields.text,
            "html": fields.html,
            "headers": fields.headers,
            "attachments": list(map(_attachment, fields.attachments)),
            "template": str(given.get("template_id", "")),
            "variables": given.get("merge_global_data"),
            "meta": {name: str(value) for name, value in given.get("metadata", {}).items()},
            "scheduled_at": "send_at" in given and _moment(given["send_at"]).isoformat(),
            "tracking": {to: bool(given[name]) for name, to in _TRACKING.items() if name in given},
        }
        return {name: value for name, value in payload.items() if value}

    def key_for(self, envelope: Envelope) -> str:
        return explicit.fitted(envelope.key, explicit.EMAILIT_FORM)

    def complaint(self, reply: Reply) -> Complaint | None:
        data = reply.data
        if not (error := data.get("error")):
            return None
        if isinstance(error, dict):  # An earlier form.
            code, message = error.get("code") or error.get("type"), error.get("message")
        else:
            code, message = error, data.get("message")
        kind = (reply.status, as_text(code))
        return Complaint(
            as_text(code),
            as_text(message, data.get("details"), data.get("validation_errors")),
            _FAULTS.get(kind),
            1 if kind == _IN_PROGRESS else seconds_to_wait(data.get("retry_after")),
        )


def _attachment(attachment: Attachment) -> dict[str, str]:
    return {
        "filename": attachment.filename,
        "content_type": attachment.content_type,
        "content": attachment.base64,
        **({"content_id": attachment.content_id} if attachment.content_id else {}),
    }


def _moment(send_at: Any) -> datetime:
    """Read here, because Emailit sends at once if it cannot read the time."""
    try:
        if type(send_at) in (int, float):
            return datetime.fromtimestamp(send_at, UTC)
        moment = datetime.fromisoformat(str(send_at))
    except (ValueError, OverflowError, OSError):
        raise UnsupportedMessage(
            "The attribute 'send_at' must be a datetime, a date, a timestamp or ISO 8601 text."
        ) from None
    return moment if moment.tzinfo else moment.replace(tzinfo=timezone.get_default_timezone())
