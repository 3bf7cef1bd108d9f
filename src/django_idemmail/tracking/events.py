"""An event, as every source gives it."""

import re
from dataclasses import dataclass
from datetime import datetime
from uuid import UUID

from django.utils import timezone

from django_idemmail import clock
from django_idemmail.models import Delivery, Report
from django_idemmail.models.email import INDEXED_TEXT_LENGTH, search_form
from django_idemmail.models.fields import storable
from django_idemmail.models.suppression import listed_form

_LONGEST_REASON = 1000
_STATUS = re.compile(r"(?<![\d.])([45]\.\d{1,3}\.\d{1,3})(?!\.?\d)")
# RFC 3463: no such mailbox or domain, a disabled mailbox or no route. Also vague failures.
_BAD_ADDRESS = re.compile(r"5\.(0\.0|1\.([0-6]|10)|2\.1|4\.[14]|5\.0)")


@dataclass(frozen=True, kw_only=True)
class TrackingEvent:
    outcome: str = ""
    """A `Delivery`. Empty if the event shows only that the service has the email."""
    email_id: UUID | None = None
    provider_id: str = ""
    message_id: str = ""
    recipient: str = ""
    at: datetime | None = None
    reason: str = ""
    permanent: bool = False
    reporter: str = ""

    def __post_init__(self) -> None:
        """Bring what an outsider wrote into the form that history has."""
        clean = {
            "provider_id": _line(self.provider_id, _LONGEST_REASON),
            "message_id": _line(self.message_id, INDEXED_TEXT_LENGTH),
            "recipient": _recipient(self.recipient),
            "at": _moment(self.at),
            "reason": _line(self.reason, _LONGEST_REASON),
            "permanent": self.permanent and self.outcome == Delivery.BOUNCED,
            "reporter": _line(self.reporter, 100),
        }
        vars(self).update(clean)

    @property
    def message_ids(self) -> set[str]:
        """Reporters add or drop the angle brackets."""
        bare = self.message_id.strip("<>")
        return {bare, f"<{bare}>"} if bare else set()

    def report(self, email_id: UUID, recipients: set[str]) -> Report:
        """An outcome counts only if it is clear which of the email's recipients it is for."""
        recipient = self.recipient or (min(recipients) if len(recipients) == 1 else "")
        if recipient not in recipients:
            return Report(email_id=email_id, reporter=self.reporter)
        facts = {name: getattr(self, name) for name in ("at", "reason", "permanent", "reporter")}
        return Report(email_id=email_id, recipient=recipient, outcome=str(self.outcome), **facts)


def as_id(value: object) -> UUID | None:
    try:
        return UUID(str(value))
    except ValueError:
        return None


def blames_address(*replies: object, otherwise: bool) -> bool:
    """Whether a bounce's status code says that the address is bad, and not this email or today."""
    codes = [code for reply in replies for code in _STATUS.findall(str(reply or "")[:2000])[:1]]
    return all(map(_BAD_ADDRESS.fullmatch, codes)) if codes else otherwise


def _line(value: object, longest: int) -> str:
    return storable(" ".join(str(value or "")[: longest * 4].split())[:longest])


def _recipient(value: object) -> str:
    address = _line(value, _LONGEST_REASON)
    try:
        return listed_form(address)
    except ValueError:  # Such as a local user. If an email had it, it had it in this form.
        return search_form(address)


def _moment(at: datetime | None) -> datetime | None:
    """Whole seconds, since some reporters give no more. Databases refuse far-off years."""
    if at is None or not 2000 <= at.year < 3000:
        return None
    aware = at if at.tzinfo else at.replace(tzinfo=timezone.get_default_timezone())
    return clock.at(int(aware.timestamp()))
