"""What a person, or an API client, may decide about an email.

Each is one conditional write: it returns False, and changes nothing, if the email is not in a
state for it. So a double click acts once. `by` names who decided, for the history.
"""

from datetime import datetime
from typing import Any
from uuid import uuid4

from django.db.models import Exists, OuterRef, Q, QuerySet
from django.utils.translation import gettext as _

from django_idemmail import clock
from django_idemmail.conf import config
from django_idemmail.database import Database
from django_idemmail.delivery import claims, handoff, health, ledger
from django_idemmail.delivery.services import route_for
from django_idemmail.exceptions import IdempotencyConflict
from django_idemmail.keys import store
from django_idemmail.keys.derive import Key
from django_idemmail.models import Email, Event, IdempotencyKey, Outage, Status

_WAITING = (Status.QUEUED, Status.SCHEDULED, Status.HELD)
_NOT_SENT = (Status.FAILED, Status.CANCELED)


def has_content() -> Q:
    """Content is gone when its time is up, whether or not the purge has run."""
    return Q(content__isnull=False) & ~Q(content_expires_at__lte=clock.now())


def resendable() -> Q:
    return Q(status__in=[*_NOT_SENT, Status.UNKNOWN]) & has_content()


def markable() -> Q:
    return Q(status=Status.UNKNOWN)


def cancelable() -> Q:
    """Mail in doubt may have arrived, so it can never be called canceled."""
    return Q(status__in=_WAITING, doubted_at=None)


def releasable() -> Q:
    """A held email that is due is about to probe its service anyway."""
    return Q(status=Status.HELD, due_at=None)


def key_releasable() -> Q:
    """A key stays while its email or its request is under way."""
    under_way = Email.objects.filter(pk=OuterRef("email"), status__in=[*_WAITING, Status.SENDING])
    finished = Q(email__isnull=False) | Q(response__isnull=False)
    return finished & Q(~Exists(under_way), expires_at__isnull=False)


def _note(db: Database, email: Email, kind: str, by: str) -> None:
    db.insert([Event(email_id=email.pk, kind=kind, detail=by)])


def _row(db: Database, email: Email) -> QuerySet[Email]:
    return db.rows(Email).filter(pk=email.pk)


def _row_as_seen(db: Database, email: Email) -> QuerySet[Email]:
    """Empty once it has been queued again, even if it is back in the same status."""
    return _row(db, email).filter(queued_at=email.queued_at)


def _claim_key(db: Database, email: Email) -> bool:
    assert email.key_digest
    key = Key(email.key_digest, email.key_kind, email.key_label, email.workspace_id)
    row = store.row_for(key, email_id=email.pk)
    return not claims.claim(db, email, [key], lambda: bool(db.insert([row], ignore_taken=True)))


def _hand_off(db: Database, email: Email, *, later: bool) -> None:
    """With `later`, inline delivery is left to the caller or to `deliver_emails`."""
    if not (later and config().delivery == "inline"):
        db.after_commit(lambda: handoff.start(db, [email]))


def resend(email: Email, by: str, *, later: bool = False) -> bool:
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
    if not route_for(email.mailer).named(email.service):
        values["service"] = ""  # Doubt would tie it to a service that is no longer set up.
    with db.atomic():
        # The status too: the owner's late result may have settled the doubt.
        if not _row_as_seen(db, email).filter(resendable(), status=email.status).update(**values):
            return False
        if email.key_digest:
            _reclaim_key(db, email)
        _note(db, email, Event.Kind.RESENT, by)
        queued = _row(db, email).get()
    _hand_off(db, queued, later=later)
    return True


def _reclaim_key(db: Database, email: Email) -> None:
    own = db.rows(IdempotencyKey).filter(email_id=email.pk, response=None)
    own.update(expires_at=None, token=uuid4())
    # History remembers a retry after its key has expired or been released.
    others = db.rows(Email).filter(key_digest=email.key_digest).exclude(pk=email.pk)
    since_then = others.exclude(status__in=_NOT_SENT).exclude(finished_at__lt=email.created_at)
    if not _claim_key(db, email) or since_then.exists():
        raise IdempotencyConflict(
            _("Another email has used the same key since, so resending could duplicate it.")
        )


def mark_sent(email: Email, by: str) -> bool:
    db = Database()
    values = ledger.closing_values(Status.SENT, email.source)
    refused = {
        mailbox: reply
        for mailbox, reply in (email.refused or {}).items()
        if mailbox not in (email.pending or ())
    }
    values.update(token=None, doubted_at=None, pending=None, refused=refused or None)
    # Dated by the attempt, so that it is not taken for a sign that the service is up now.
    values["sent_at"] = email.sent_at or email.doubted_at or clock.now()
    with db.atomic():
        unknown = _row_as_seen(db, email).filter(markable())
        unknown.exclude(has_content()).update(content=None)  # Or it would get a new lease.
        if not unknown.update(**values):
            return False
        _note(db, email, Event.Kind.MARKED_SENT, by)
    return True


def cancel(email: Email, by: str) -> bool:
    """The key is kept, so that a retry of the job does not undo the decision."""
    db = Database()
    values = ledger.closing_values(Status.CANCELED, email.source)
    values.update(token=None, unclaimed_keys=None)
    with db.atomic():
        if not _row(db, email).filter(cancelable()).update(**values):
            return False
        if email.unclaimed_keys:
            _claim_key(db, email)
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


def release(email: Email, by: str, *, later: bool = False) -> bool:
    """Have a held email probe its service now. If that is still down, it is held again."""
    db = Database()
    with db.atomic():
        if not health.release_held(_row_as_seen(db, email)):
            return False
        db.rows(Outage).filter(pk=email.service).update(probe_at=clock.now())
        _row(db, email).update(token=uuid4())
        _note(db, email, Event.Kind.RELEASED, by)
        queued = _row(db, email).get()
    _hand_off(db, queued, later=later)
    return True


def release_key(key: IdempotencyKey) -> bool:
    """Let a finished key be used again."""
    row = Database().rows(IdempotencyKey).filter(key_releasable(), pk=key.pk, token=key.token)
    return bool(row.delete()[0])
