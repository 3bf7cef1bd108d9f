"""A contact who has unsubscribed gets no mail from its workspace through the API."""

from collections.abc import Collection, Iterable
from typing import Any

from django_idemmail.database import Database
from django_idemmail.delivery import left_out
from django_idemmail.exceptions import RecipientBlocked
from django_idemmail.models import Contact, Email, Source
from django_idemmail.models.domain import unicode_domain
from django_idemmail.transports.attempt import Envelope

REPLY = ["", "This contact has unsubscribed."]
"""What `Email.refused` holds for it. No server was asked, so there is no code."""


def among(db: Database, workspace_id: Any, mailboxes: Iterable[str]) -> set[str]:
    forms = {one: _as_typed(one) for one in mailboxes}
    contacts = db.rows(Contact).filter(
        workspace_id=workspace_id, unsubscribed=True, email__in=set().union(*forms.values())
    )
    found = db.read(lambda: set(contacts.values_list("email", flat=True)))
    return {one for one, typed in forms.items() if typed & found}


def _as_typed(address: str) -> set[str]:
    local, _, domain = address.lower().rpartition("@")
    return {f"{local}@{domain}", f"{local}@{unicode_domain(domain)}"}


def leave_out(email: Email, envelope: Envelope, mailboxes: Collection[str]) -> None:
    """The stored content keeps them. Raises `RecipientBlocked` if nobody else is left."""
    if not left_out.leave_out(email, envelope, dict.fromkeys(mailboxes, REPLY)):
        raise RecipientBlocked("The email was not sent: every recipient has unsubscribed.")


def leave_out_of_queued(db: Database, email: Email, envelope: Envelope) -> None:
    """Those that were left out before and, if the email has waited, any that have gone since."""
    if email.source == Source.BACKEND:
        return
    gone = {one for one, reply in (email.refused or {}).items() if reply == REPLY}
    # A retry in doubt must be the same request.
    if (email.scheduled_at or email.attempts) and not email.doubted_at:
        gone |= among(db, email.workspace_id, envelope.recipients)
    leave_out(email, envelope, gone)
