"""What a person, or an API client, may decide about an email.

Each is one conditional write: it returns False, and changes nothing, if the email is not in a
state for it. So a double click acts once. `by` names who decided, for the history.
"""

from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Any
from uuid import uuid4

from django.db.models import Q, QuerySet

from django_idemmail import clock
from django_idemmail.database import Database
from django_idemmail.delivery import claims, handoff, health, ledger
from django_idemmail.exceptions import IdempotencyConflict
from django_idemmail.keys import store
from django_idemmail.keys.derive import Key
from django_idemmail.models import Email, Event, IdempotencyKey, Outage, Status

RESENDABLE = Q(status__in=[Status.FAILED, Status.UNKNOWN, Status.CANCELED], content__isnull=False)
# Mail in doubt may have arrived, so it can never be called canceled.
CANCELABLE = Q(status__in=[Status.QUEUED, Status.SCHEDULED, Status.HELD], doubted_at=None)

Start = Callable[[Database, Sequence[Email]], None]


def _note(db: Database, email: Email, kind: str, by: str) -> None:
    db.insert([Event(email_id=email.pk, kind=kind, detail=by)])


def _row(db: Database, email: Email) -> QuerySet[Email]:
    return db.rows(Email).filter(pk=email.pk)


def resend(email: Email, by: str, *, start: Start = handoff.start) -> bool:
    """Queue the same email, Message-ID and all, under its key again.

    Raises `IdempotencyConflict` if the key has meanwhile gone to another email, such as a retry.
    """
    db, now = Database(), clock.now()
    values: dict[str, Any] = {
        "status": Status.QUEUED,
        "token": uuid4(),
        "due_at": now,
        "queued_at": now,
        # Doubt stays, so that a failure now does not free the key; its 23 hours start again.
        "doubted_at": email.doubted_at and now,
        "finished_at": None,
        "content_expires_at": None,
        "unclaimed_keys": None,
    }
    with db.atomic():
        # `attempts` tells a second click from a new decision after another failure.
        if not _row(db, email).filter(RESENDABLE, attempts=email.attempts).update(**values):
            return False
        _reclaim_key(db, email)
        _note(db, email, Event.Kind.RESENT, by)
        queued = _row(db, email).get()
    db.after_commit(lambda: start(db, [queued]))
    return True


def _reclaim_key(db: Database, email: Email) -> None:
    if email.key_digest is None:
        return
    own = db.rows(IdempotencyKey).filter(email_id=email.pk, response=None)
    own.update(expires_at=None, token=uuid4())
    key = Key(email.key_digest, email.key_kind, email.key_label, email.workspace_id)
    row = store.row_for(key, email_id=email.pk)
    holder = claims.claim(db, email, [key], lambda: bool(db.insert([row], ignore_taken=True)))
    # History remembers a successful retry after its key has expired.
    later = db.rows(Email).filter(key_digest=key.digest, created_at__gt=email.created_at)
    if holder or later.filter(status=Status.SENT).exists():
        raise IdempotencyConflict(
            "Another email has gone out, or is on its way, under the same key, so resending this "
            "one would duplicate it."
        )


def mark_sent(email: Email, by: str) -> bool:
    db = Database()
    values = ledger.closing_values(Status.SENT, email.source)
    values.update(token=None, doubted_at=None, pending=None, sent_at=email.sent_at or clock.now())
    with db.atomic():
        if not _row(db, email).filter(status=Status.UNKNOWN).update(**values):
            return False
        _note(db, email, Event.Kind.MARKED_SENT, by)
    return True


def cancel(email: Email, by: str) -> bool:
    """The key is kept, so that a retry of the job does not undo the decision."""
    db = Database()
    values = ledger.closing_values(Status.CANCELED, email.source)
    with db.atomic():
        if not _row(db, email).filter(CANCELABLE).update(token=None, **values):
            return False
        ledger.close_keys(db, email.pk, Status.CANCELED)
        _note(db, email, Event.Kind.CANCELED, by)
    return True


def reschedule(email: Email, when: datetime) -> bool:
    db = Database()
    scheduled = _row(db, email).filter(status=Status.SCHEDULED)
    if not scheduled.update(scheduled_at=when, due_at=when, queued_at=when, token=None):
        return False
    email.scheduled_at = email.due_at = email.queued_at = when
    db.after_commit(lambda: handoff.start(db, [email]))
    return True


def release(email: Email, by: str, *, start: Start = handoff.start) -> bool:
    """Have a held email probe its service now. If that is still down, it is held again."""
    db = Database()
    with db.atomic():
        if not health.release_held(_row(db, email)):
            return False
        db.rows(Outage).filter(pk=email.service).update(probe_at=clock.now())
        _row(db, email).update(token=uuid4())
        _note(db, email, Event.Kind.RELEASED, by)
        queued = _row(db, email).get()
    db.after_commit(lambda: start(db, [queued]))
    return True


def release_key(key: IdempotencyKey) -> bool:
    """Let a finished key be used again. One whose email or request is under way stays."""
    finished = Q(email__isnull=False) | Q(response__isnull=False)
    row = Database().rows(IdempotencyKey).filter(finished, pk=key.pk, token=key.token)
    return bool(row.exclude(expires_at=None).delete()[0])
