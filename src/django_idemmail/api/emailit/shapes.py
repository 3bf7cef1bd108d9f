"""An email as Emailit's protocol shows it."""

import base64
from typing import Any

from django_idemmail.api import statuses
from django_idemmail.api.wire import bare, timestamp
from django_idemmail.message import read
from django_idemmail.message.content import Content
from django_idemmail.message.credentials import shown_headers
from django_idemmail.models import Email

_NO_TRACKING = {"loads": False, "clicks": False}


def public_id(email: Email) -> str:
    return f"em_{email.pk.hex}"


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
        "status": statuses.in_emailit(email),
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


def headers(content: Content | None) -> dict[str, str]:
    given = shown_headers(content) if content else {}
    return {str(name): str(value) for name, value in given.items()}


def body(content: Content | None) -> dict[str, str | None]:
    types = {"text": "text/plain", "html": "text/html"}
    return {name: read.body(content, kind) if content else None for name, kind in types.items()}


def attachments(content: Content | None, *, with_content: bool) -> list[dict[str, Any]]:
    shapes = []
    for file in read.files(content) if content else ():
        shape = {
            "filename": file.filename,
            "content_type": file.mimetype,
            "size": len(file.data),
            "content_id": file.content_id or None,
            "content_disposition": file.disposition,
        }
        if with_content:
            shape["content"] = base64.b64encode(file.data).decode()
        shapes.append(shape)
    return shapes
