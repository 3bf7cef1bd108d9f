"""Taking due emails from the queue for LOCK_TIMEOUT, the most urgent first."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple
from uuid import UUID, uuid4

from django.db.models import F, QuerySet
from django.db.models.functions import Coalesce

from django_idemmail import clock
from django_idemmail.conf import config
from django_idemmail.database import Database
from django_idemmail.delivery import lapses, reports
from django_idemmail.delivery.suppression import Known
from django_idemmail.models import Email, Status

# A reservation is a few rounds' work, so that workers share the queue and memory stays flat.
_ROUNDS, _MOST = 8, 500
_BYTES = 32 * 1024 * 1024


class _Due(NamedTuple):
    pk: UUID
    status: str
    size: int
    due_at: datetime


@dataclass
class Reservation:
    emails: list[Email]
    token: UUID
    was_due: datetime
    """What goes back is due from then again, and so keeps its place."""

    def give_back(self, db: Database) -> None:
        if self.emails:
            rest = db.rows(Email).filter(pk__in=[email.pk for email in self.emails])
            mine = rest.filter(token=self.token, due_at__isnull=False).exclude(
                status=Status.SENDING
            )
            db.run(lambda: mine.update(due_at=self.was_due))


def reserve(
    db: Database,
    emails: QuerySet[Email],
    priorities: Sequence[str] | None,
    suppressed: Known,
    *,
    places: int,
) -> Reservation | None:
    """None if nothing is due. Without `priorities`, `emails` are a chosen few.

    The runner has so many `places` for emails at a time.
    """
    token, most = uuid4(), min(places * _ROUNDS, _MOST)
    if not (due := db.run(lambda: _lock(db, emails, priorities, token, most))):
        return None
    if silent := [row.pk for row in due if row.status == Status.SENDING]:
        for email in db.run(lambda: lapses.lapse(db, silent)):
            reports.announce(email, lapses.SILENT)
    ours = db.rows(Email).filter(pk__in=[row.pk for row in due], token=token)
    reserved = db.read(lambda: suppressed.read_with(db, ours))
    for email in reserved:
        if email.queued_at is None:  # Its caller is gone, so delivery is now our job.
            email.queued_at = clock.now()
    reserved.sort(key=lambda email: email.place_in_queue)
    return Reservation(reserved, token, min(row.due_at for row in due))


def _lock(
    db: Database, emails: QuerySet[Email], priorities: Sequence[str] | None, token: UUID, most: int
) -> list[_Due]:
    # For chosen emails, keep `due_at` out of its index's reach: after a burst, PostgreSQL's
    # statistics still show an empty queue, and it would search the whole of that for these few.
    due_at = F("due_at") if priorities else Coalesce("due_at", "due_at")
    due = emails.alias(due=due_at).filter(due__lte=clock.now())
    skip_locked = db.connection.features.has_select_for_update_skip_locked
    candidates = (due.select_for_update(skip_locked=True) if skip_locked else due).order_by(due_at)
    lanes = [candidates.filter(priority=one) for one in priorities] if priorities else [candidates]
    rows: list[_Due] = []
    # Without SKIP LOCKED, the conditional update alone picks the winner.
    with db.atomic() if skip_locked else nullcontext():
        for lane in lanes:
            room = max(most - len(rows), most // _ROUNDS)  # No priority is ever starved.
            rows += _within_budget(lane.values_list(*_Due.__annotations__)[:room])
        if ids := [row.pk for row in rows if row.status != Status.SENDING]:
            # Locked rows need no second check, which could cost a pass over the whole queue.
            waiting = db.rows(Email) if skip_locked else due.exclude(status=Status.SENDING)
            lock = clock.after(config().lock_timeout)
            waiting.filter(pk__in=ids).update(token=token, due_at=lock)
    return rows


def _within_budget(rows: "QuerySet[Email, tuple[UUID, str, int, datetime]]") -> Iterator[_Due]:
    total = 0
    for values in rows:
        yield (row := _Due(*values))
        if (total := total + row.size) >= _BYTES:
            return
