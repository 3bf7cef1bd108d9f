"""An email as Emailit's protocol shows it."""

import base64
from typing import Any

from django.db.models import Q

from django_idemmail.api.history import bare
from django_idemmail.api.wire import timestamp
from django_idemmail.message.content import NESTED, PART, Content
from django_idemmail.message.rebuild import parse_part
from django_idemmail.message.render import render
from django_idemmail.models import Email, Status

_WAITING = [Status.QUEUED, Status.SENDING]
_UNTRIED = Q(status=Status.QUEUED, attempts=0) | Q(status=Status.SENDING, attempts__lte=1)
# "unknown" is not one of Emailit's, but each of those would be a guess.
STATUSES = {
    "accepted": _UNTRIED,
    "attempted": Q(status__in=_WAITING) & ~_UNTRIED,
    "delivered": Q(status=Status.SENT),
    **{name: Q(status=name) for name in ("scheduled", "held", "failed", "canceled", "unknown")},
}
_NO_TRACKING = {"loads": False, "clicks": False}


def public_id(email: Email) -> str:
    return f"em_{email.pk.hex}"


def status_of(email: Email) -> str:
    if email.status in _WAITING:
        return "attempted" if email.attempts > (email.status == Status.SENDING) else "accepted"
    return "delivered" if email.status == Status.SENT else str(email.status)


def _identity(email: Email) -> dict[str, Any]:
    return {
        "object": "email",
        "id": public_id(email),
        "token": email.message_id.strip("<>").partition("@")[0],
        "message_id": email.message_id,
        "from": email.from_email,
        "cc": bare(email.addresses.get("cc", [])),
        "bcc": bare(email.addresses.get("bcc", [])),
        "subject": email.subject,
        "status": status_of(email),
        "scheduled_at": timestamp(email.scheduled_at),
        "created_at": timestamp(email.created_at),
        "tracking": _NO_TRACKING,
    }


def accepted(email: Email) -> dict[str, Any]:
    shape = _identity(email)
    shape["to"] = bare(email.addresses.get("to", []))
    shape["ids"] = dict.fromkeys(shape["to"] + shape["cc"] + shape["bcc"], shape["id"])
    if email.original_id:
        shape["original_id"] = f"em_{email.original_id.hex}"
        shape["message"] = "The email has been queued for forwarding."
    return shape


def summary(email: Email) -> dict[str, Any]:
    return _identity(email) | {
        "type": "outbound",
        "to": ", ".join(bare(email.addresses.get("to", []))),
        "size": email.size,
        "updated_at": timestamp(email.finished_at or email.created_at),
        "meta": email.meta or {},
    }


def headers(snapshot: Content | None) -> dict[str, str]:
    given = snapshot.headers if snapshot else {}
    return {str(name): str(value) for name, value in given.items()}


def body(snapshot: Content | None) -> dict[str, str | None]:
    found: dict[str, str] = {}
    if snapshot:
        main = f"text/{snapshot.form.get('content_subtype', 'plain')}"
        for content, mimetype in [(snapshot.body, main), *snapshot.alternatives]:
            if content:
                text = content if isinstance(content, str) else content.decode(errors="replace")
                found.setdefault(mimetype, text)
    return {"text": found.get("text/plain"), "html": found.get("text/html")}


def attachments(snapshot: Content | None, *, with_content: bool) -> list[dict[str, Any]]:
    shapes = []
    for kind, filename, content, mimetype in snapshot.attachments if snapshot else ():
        disposition, content_id = "attachment", None
        if kind == NESTED:
            content = render(Content.loads(content))
        elif kind == PART:
            part = parse_part(content)
            filename, mimetype = part.get_filename(), part.get_content_type()
            disposition = part.get_content_disposition() or disposition
            content_id = str(part.get("Content-ID", "")).strip().strip("<>") or None
            content = content if part.is_multipart() else part.get_payload(decode=True)
        data = content.encode(errors="replace") if isinstance(content, str) else content
        shape = {
            "filename": filename,
            "content_type": mimetype,
            "size": len(data),
            "content_id": content_id,
            "content_disposition": disposition,
        }
        if with_content:
            shape["content"] = base64.b64encode(data).decode()
        shapes.append(shape)
    return shapes
