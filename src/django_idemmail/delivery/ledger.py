"""The writes that move an email from one status to the next, each checked against its token."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any
from uuid import UUID

from django_idemmail import clock
from django_idemmail.conf import config
from django_idemmail.database import Database
from django_idemmail.delivery import reports
from django_idemmail.delivery.job import Job, doubt_expired
from django_idemmail.delivery.services import route_for
from django_idemmail.keys import store
from django_idemmail.models import Email, Event, Source, Status

# Long enough to forward what the API took, and to resend what did not go out.
KEEP_FOR_REUSE = 7 * clock.DAY
_PROGRESS = ("service", "provider_id", "refused", "pending", "doubted_at", "sent_at")


def _values(email: Email, *names: str) -> dict[str, Any]:
    return {name: getattr(email, name) for name in names}


def closing_values(status: str, source: str) -> dict[str, Any]:
    """The columns of an email that is no longer on its way."""
    keep = config().keep_content
    if status == Status.UNKNOWN:
        keep = max(keep, config().keep_history)
    elif status != Status.SENT or source != Source.BACKEND:
        keep = max(keep, KEEP_FOR_REUSE)
    content = {"content_expires_at": clock.after(keep)}
    erased = {"content": None, "content_expires_at": None}
    closed = {"status": status, "due_at": None, "finished_at": clock.now()}
    return closed | (content if keep else erased)


def close_keys(db: Database, email_id: UUID, status: str) -> None:
    if status == Status.FAILED:
        store.free(db, email_id)
    else:
        db.execute(store.starting_lifetime(db, [email_id]))


def begin(db: Database, job: Job) -> bool:
    """Commit to an attempt, and renew the lock. False if the email is no longer this job's."""
    email = job.email
    due_at = clock.after(config().lock_timeout)
    values = _values(email, *_PROGRESS) | {
        "status": Status.SENDING,
        "service": job.service.name,
        "attempts": email.attempts + 1,
        "due_at": due_at,
    }
    statuses = [email.status, Status.SENDING]  # The second makes the write safe to repeat.
    if job.recorded:
        _write_events(db, job)
        if not db.update(Email, values, id=email.pk, token=email.token, status=statuses):
            return False
    vars(email).update(values)
    return True


def settle(db: Database, jobs: Iterable[Job]) -> None:
    """Write down what the jobs concluded. Safe to repeat."""
    plain: dict[tuple[str, str], list[Email]] = defaultdict(list)
    for job in jobs:
        email = job.email
        if (
            email.status == Status.SENT
            and email.attempts == 1
            and not (job.events or email.refused)
        ):
            plain[email.source, email.provider_id].append(email)
        else:
            _settle_one(db, job)
    for (source, provider_id), emails in plain.items():
        ids = [email.pk for email in emails]
        values = closing_values(Status.SENT, source)
        values.update(sent_at=values["finished_at"], provider_id=provider_id, doubted_at=None)
        db.execute_together(
            db.updating(Email, values, id=ids, token=[email.token for email in emails]),
            store.starting_lifetime(db, ids),  # Right whoever owns the email by now: it was sent.
        )


def _settle_one(db: Database, job: Job) -> None:
    email = job.email
    on_its_way = email.due_at is not None or email.status == Status.HELD
    values = _values(email, *_PROGRESS, "status", "due_at", "queued_at")
    if on_its_way:  # A lapse may have closed it meanwhile.
        values |= {"finished_at": None, "content_expires_at": None}
    else:
        values |= closing_values(email.status, email.source)
    with db.atomic():
        owned = db.update(Email, values, id=email.pk, token=email.token)
        if owned and (email.status == Status.SENT or not on_its_way):
            close_keys(db, email.pk, email.status)
        elif owned:  # A lapse may have started their lifetime.
            store.keep_alive(db, email.pk)
        db.insert(job.events)  # Even a late answer belongs in the history.
    job.events.clear()


def _write_events(db: Database, job: Job) -> None:
    db.insert(job.events)
    job.events.clear()


def lapse(db: Database, email_ids: Sequence[UUID]) -> None:
    """Deal with emails whose owner went silent after committing to an attempt.

    The token stays, so that the owner's late result can still settle them.
    """
    lapsed = db.rows(Email).filter(status=Status.SENDING, due_at__lte=clock.now())
    for email in lapsed.filter(pk__in=email_ids).defer("content"):
        service = route_for(email.mailer).named(email.service)
        # The attempt began when its lock did, and the service's memory of the key with it.
        assert email.due_at
        began = clock.after(-clock.since(email.due_at) - config().lock_timeout)
        email.doubted_at = email.doubted_at or began
        if service and service.takes_keys and email.size and not doubt_expired(email):
            queued_at = email.queued_at or clock.now()
            values = {"status": Status.QUEUED, "queued_at": queued_at, "due_at": clock.now()}
        else:
            values = closing_values(Status.UNKNOWN, email.source)
        email.status = values["status"]  # type: ignore[assignment]
        with db.atomic():
            mine = lapsed.filter(pk=email.pk, token=email.token)
            if not mine.update(doubted_at=email.doubted_at, **values):
                continue
            db.insert([Event(email_id=email.pk, kind=Event.Kind.LAPSED, service=email.service)])
            if email.status == Status.UNKNOWN:
                close_keys(db, email.pk, email.status)
        reports.announce(email, "The process that was sending it went silent.")


def fail_unsent(db: Database, email: Email, reason: str) -> None:
    """Close an email that no service may be asked to take."""
    undoubted = Status.SENT if email.sent_at else Status.FAILED  # Some recipients may have it.
    email.status = Status.UNKNOWN if email.doubted_at else undoubted
    values = closing_values(email.status, email.source) | {"unclaimed_keys": None, "pending": None}
    with db.atomic():
        if not db.update(Email, values, id=email.pk, token=email.token):
            return
        db.insert([Event(email_id=email.pk, kind=Event.Kind.BLOCKED, detail=reason)])
        close_keys(db, email.pk, email.status)
    reports.announce(email, reason, news=False)
