"""The one way to record events, from whichever source."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from functools import partial
from uuid import UUID

from django_idemmail import clock
from django_idemmail.database import Database
from django_idemmail.delivery import feedback, lapses, reports
from django_idemmail.models import Delivery, Email, Status, Workspace
from django_idemmail.models.suppression import listed_form
from django_idemmail.signals import SendResult
from django_idemmail.tracking.events import TrackingEvent, as_id, blames_address
from django_idemmail.tracking.matching import Candidates, look_up

EVENTS_AT_ONCE = 100
_ACCEPTED = "accepted"


def record_event(
    outcome: str,
    *,
    id: UUID | str | None = None,
    provider_id: str | int = "",
    message_id: str = "",
    recipient: str = "",
    at: datetime | None = None,
    reason: str = "",
    permanent: bool | None = None,
    reporter: str = "",
    workspace: Workspace | str | None = None,
) -> SendResult | None:
    """Record what a service says of an email. Return the email's result, or None if none matches.

    `outcome` is "accepted", "delivered", "deferred", "bounced" or "complained". With `workspace`,
    or its name, no other mail can match.
    """
    word = str(outcome).strip().lower()
    if word not in (words := [_ACCEPTED, *Delivery.values]):
        raise ValueError(f"{outcome!r} is no outcome. Use one of {', '.join(map(repr, words))}.")
    if not (id or provider_id or message_id):
        raise ValueError("Say which email it is, by its id, provider_id or message_id.")
    if id and not as_id(id):
        raise ValueError(f"{id!r} is not the id of an email. Is it a provider_id?")
    if not isinstance(at, datetime | None):
        raise ValueError(f"`at` must be a datetime, not {at!r}.")
    event = TrackingEvent(
        outcome="" if word == _ACCEPTED else word,
        email_id=as_id(id),
        provider_id=str(provider_id or ""),
        message_id=message_id,
        recipient=recipient and listed_form(recipient),
        at=at,
        reason=reason,
        permanent=blames_address(reason, otherwise=True) if permanent is None else permanent,
        reporter=reporter,
    )
    only = None if workspace is None else workspace_id_of(workspace)
    (email,) = record([event], workspace_id=only)
    return reports.result_of(email) if email else None


def workspace_id_of(workspace: Workspace | str) -> int:
    if isinstance(workspace, Workspace):
        return workspace.pk
    if found := Database().rows(Workspace).filter(name=str(workspace).strip()).first():
        return found.pk
    raise ValueError(f"There is no workspace named {workspace!r}.")


def record(
    events: Sequence[TrackingEvent], *, workspace_id: int | None = None
) -> list[Email | None]:
    """Return each event's email. A hundred events take as many queries as one."""
    db, matches = Database(), []
    for start in range(0, len(events), EVENTS_AT_ONCE):
        matches += _record(db, events[start : start + EVENTS_AT_ONCE], workspace_id)
    return matches


def _record(
    db: Database, events: Sequence[TrackingEvent], workspace_id: int | None
) -> list[Email | None]:
    if not (ids := db.read(lambda: look_up(db, events))):
        return [None] * len(events)

    def write() -> tuple[list[Email | None], feedback.News]:
        with db.atomic(savepoint=False):
            emails = [e for e in feedback.lock(db, ids) if workspace_id in (None, e.workspace_id)]
            candidates = Candidates(db, emails, events)
            matches = list(map(candidates.match, events))
            certain, uncertain = defaultdict(list), defaultdict(list)
            for event, match in zip(events, matches, strict=True):
                for email in [match] if match else candidates.awaiting_id(event):
                    report = event.report(email.pk, candidates.recipients[email.pk])
                    if match:
                        certain[email].append(report)
                    else:
                        uncertain[email].append((event.provider_id, report))
            return matches, feedback.take_in(db, certain, uncertain)

    matches, news = db.run(write)
    db.after_commit(news.announce)
    return _after_lapses(db, matches)


def _after_lapses(db: Database, matches: list[Email | None]) -> list[Email | None]:
    """Where the owner has gone silent there is no result to wait for, and maybe no worker."""
    silent = [
        email.pk
        for email in filter(None, matches)
        if email.status == Status.SENDING and email.due_at and clock.since(email.due_at) >= 0
    ]
    lapsed = {e.pk: e for e in db.run(lambda: lapses.lapse(db, silent))} if silent else {}
    for email in lapsed.values():
        db.after_commit(partial(reports.announce, email, lapses.SILENT))
    return [email and lapsed.get(email.pk, email) for email in matches]
