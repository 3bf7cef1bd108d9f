"""What has become of emails that a person has just acted on."""

import time
from collections.abc import Sequence
from typing import NamedTuple
from uuid import UUID

from django.contrib import messages
from django.utils.translation import gettext as _

from django_idemmail.admin import cells, timeline
from django_idemmail.database import Database
from django_idemmail.delivery import handoff
from django_idemmail.models import Email, Event, Status

# Well within a web server's usual 30 seconds: a process killed in mid-send leaves mail unknown.
SENDING_TIME = 10
_AT_A_TIME = 20


class Outcome(NamedTuple):
    level: int
    text: str
    reply: str = ""


def send_now(ids: Sequence[UUID]) -> None:
    """With inline delivery, send as many as there is time for. The rest stay queued."""
    deadline = time.monotonic() + SENDING_TIME
    for start in range(0, len(ids), _AT_A_TIME):
        handoff.nudge(Database(), ids[start : start + _AT_A_TIME])
        if time.monotonic() >= deadline:
            return


def of_emails(ids: Sequence[UUID]) -> dict[UUID, Outcome]:
    db = Database()
    events = db.rows(Event).filter(email__in=ids).order_by("at", "pk")
    replies = {}
    for pk, kind, detail in events.values_list("email_id", "kind", "detail").iterator():
        # A reply from before a person's decision says nothing of what came of that.
        replies[pk] = "" if kind in timeline.BY_PERSON else cells.cut(detail, 200)
    emails = db.rows(Email).filter(pk__in=ids).only("status", "service", "refused", "scheduled_at")
    return {email.pk: _of(email, replies.get(email.pk, "")) for email in emails}


def _of(email: Email, reply: str) -> Outcome:
    level = messages.WARNING
    match email.status:
        case Status.SENT if email.refused:
            text, reply = _("Sent, but not to every recipient."), ""
        case Status.SENT:
            level, text, reply = messages.SUCCESS, _("Sent through “%(service)s”."), ""
        case Status.FAILED:
            level, text = messages.ERROR, _("Not sent.")
        case Status.UNKNOWN:
            text = _("May or may not have been sent.")
        case Status.HELD:
            text = _("Not sent: held, as “%(service)s” is down.")
        case Status.SCHEDULED:
            text = _("Not sent yet: scheduled for %(time)s.")
        case Status.SENDING:
            text = _("Being handed to “%(service)s” now.")
        case Status.CANCELED:
            text = _("Canceled.")
        case _:
            text = _("Not sent yet: queued for a worker or deliver_emails.")
    when = email.scheduled_at and cells.local_time(email.scheduled_at)
    return Outcome(level, text % {"service": email.service, "time": when}, reply)
