"""Signals, each sent with `result`, a `SendResult`. A receiver's error changes no outcome."""

from dataclasses import dataclass
from uuid import UUID

from django.dispatch import Signal


@dataclass(frozen=True, slots=True)
class SendResult:
    """What became of a message; also found at `message.idemmail_status`."""

    id: UUID | None
    """The `Email` in history (for a replay, the original), or None if nothing was recorded."""
    key: str | None
    """The explicit key, or the digest of a derived one."""
    status: str
    replayed: bool = False


email_sent = Signal()
email_failed = Signal()
email_unknown = Signal()
email_replayed = Signal()

# These also have `report`, a `models.Report`. Each is sent once for a recipient of an email.
email_delivered = Signal()
email_bounced = Signal()
email_complained = Signal()
