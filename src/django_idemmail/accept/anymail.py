"""Anymail's `anymail_status`, for a send that did not end in a call of Anymail."""

from contextlib import suppress
from typing import Any

from django.db import Error

from django_idemmail.database import Database
from django_idemmail.models import Email, Status
from django_idemmail.signals import SendResult

_STATUSES: dict[str, str] = {
    Status.SENT: "sent",
    Status.FAILED: "failed",
    Status.CANCELED: "failed",
    Status.UNKNOWN: "unknown",
}


def original(db: Database, email_id: Any) -> Email | None:
    """What a replay reports of. It is a replay whether or not this can be read."""
    with suppress(Error):
        return db.read(db.rows(Email).filter(pk=email_id).only("provider_id", "refused").first)
    return None


def status(result: SendResult, email: Email, mailboxes: list[str]) -> Any:
    from anymail.message import AnymailRecipientStatus, AnymailStatus

    ids = email.provider_id.split()
    # History keeps the ids of a batch, but not whose each one is.
    taken = AnymailRecipientStatus(
        ids[0] if len(ids) == 1 else None, _STATUSES.get(result.status, "queued")
    )
    recipients = dict.fromkeys(mailboxes, taken)
    for mailbox, (code, _) in (email.refused or {}).items():
        for_now = code in range(400, 500)
        recipients[mailbox] = AnymailRecipientStatus(None, "failed" if for_now else "rejected")
    built = AnymailStatus()
    built.set_recipient_status(recipients)
    if len(ids) > 1:
        built.message_id = set(ids)
    return built
