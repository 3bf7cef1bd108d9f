"""What holds whenever a doubt ends, by a report or by a person's decision."""

from typing import Any

from django_idemmail import clock
from django_idemmail.models import Email


def still_refused(email: Email) -> dict[str, Any] | None:
    """If the attempt in doubt got through, it reached those who had been refused for now."""
    reached = set(email.pending or ())
    return {to: reply for to, reply in (email.refused or {}).items() if to not in reached} or None


def content_has_expired(email: Email) -> bool:
    """Then it must be erased now, or the move would give it a new lease."""
    return email.content_expires_at is not None and clock.since(email.content_expires_at) >= 0
