"""What has lately become of mail at each service."""

import re
from dataclasses import dataclass
from datetime import datetime
from uuid import UUID

from django_idemmail.database import Database
from django_idemmail.models import Email, Event, Status

# No index leads from a service to its mail, so this many of the latest rows are read.
ROWS = 200
IN_A_ROW = 3
"""So many emails that meet the same end say more about the service than about themselves."""
_SETBACKS = (
    *(Event.Kind.DEFERRED, Event.Kind.REJECTED, Event.Kind.AMBIGUOUS),
    *(Event.Kind.UNREACHABLE, Event.Kind.DENIED, Event.Kind.HELD),
)


@dataclass(frozen=True)
class Setback:
    service: str
    at: datetime
    kind: str
    detail: str
    email_id: UUID
    recipient: str
    status: str = ""
    """Of the email, now."""

    @property
    def gist(self) -> str:
        """The reply, less the addresses and ids that differ from one email to the next."""
        words = self.detail.split()
        return " ".join(word for word in words if not re.search(r"[@\d]", word))


class Recent:
    def __init__(self, db: Database) -> None:
        latest_sent = db.rows(Email).filter(status=Status.SENT).order_by("-created_at")
        sent = list(latest_sent.values_list("service", "sent_at", "created_at")[:ROWS])
        columns = ("service", "at", "kind", "detail", "email_id", "email__recipient")
        latest_events = db.rows(Event).order_by("-pk").values_list(*columns, "email__status")
        events = [Setback(*row) for row in latest_events[:ROWS]]

        successes = [(at, name) for name, at, _ in sent if at]
        successes += [(one.at, one.service) for one in events if one.kind == Event.Kind.ACCEPTED]
        self.last_success = {name: at for at, name in sorted(successes)}
        # An older setback may have been followed by successes that are out of sight.
        horizon = sent[-1][2] if len(sent) == ROWS else None
        self.setbacks = [
            one for one in events if one.kind in _SETBACKS and (not horizon or one.at >= horizon)
        ]

    def streak(self, service: str) -> list[Setback]:
        """Its setbacks since it last took an email, the latest first."""
        success = self.last_success.get(service)
        own = (one for one in self.setbacks if one.service == service)
        return [one for one in own if not success or one.at > success]
