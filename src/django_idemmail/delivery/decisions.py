"""What a person, or an API client, may decide about an email.

Each is one transition: it returns False, and changes nothing, if the email is not in a state for
it. So a double click acts once. `by` names who decided, for the history.
"""

import copy
from datetime import datetime
from typing import Any
from uuid import uuid4

from django.db.models import Exists, F, OuterRef, Q
from django.utils.translation import gettext as _

from django_idemmail import clock
from django_idemmail.database import Contended, Database, sql
from django_idemmail.delivery import claims, doubt, handoff, repeats
from django_idemmail.delivery.claims import Claim
from django_idemmail.delivery.services import delivery_mode, route_for
from django_idemmail.delivery.states import State
from django_idemmail.delivery.storage import has_content
from django_idemmail.delivery.transitions import Transition, move
from django_idemmail.exceptions import IdempotencyConflict
from django_idemmail.keys.derive import Key
from django_idemmail.models import Email, Event, IdempotencyKey, Outage, Status

_UNDER_WAY = (Status.QUEUED, Status.SCHEDULED, Status.HELD, Status.SENDING)
_NOT_SENT = (Status.FAILED, Status.CANCELED)


def resendable() -> Q:
    return Transition.RESEND.applies & has_content()


def markable() -> Q:
    return Transition.MARK_SENT.applies


def cancelable() -> Q:
    return Transition.CANCEL.applies


def releasable() -> Q:
    """A held email that is due is about to probe its service anyway."""
    return Transition.RELEASE.applies & Q(due_at=None)


def key_releasable() -> Q:
    """A key stays while its email or its request is under way."""
    under_way = Email.objects.filter(pk=OuterRef("email"), status__in=_UNDER_WAY)
    finished = Q(email__isnull=False) | Q(response__isnull=False)
    return finished & Q(~Exists(under_way), expires_at__isnull=False)


def _decide(
    db: Database,
    seen: Email,
    transition: Transition,
    to: State,
    step: tuple[str, str],
    **values: Any,
) -> Email | None:
    """The moved email. None also if it has been queued again, and is back in the same state."""
    email, events = copy.copy(seen), [Event(email_id=seen.pk, kind=step[0], detail=step[1])]
    # The status too: the owner's late result may have settled the doubt.
    as_seen = {"queued_at": seen.queued_at, "status": seen.status}
    return (
        email if move(db, email, transition, to, events=events, only_if=as_seen, **values) else None
    )


def hand_off(db: Database, email: Email, *, later: bool) -> None:
    """With `later`, inline delivery is left to the caller or to `deliver_emails`."""
    if not (later and delivery_mode() in handoff.IN_PROCESS):
        queued = db.rows(Email).defer("content").get(pk=email.pk)
        db.after_commit(lambda: handoff.start(db, [queued]))


def resend(email: Email, by: str, *, later: bool = False) -> bool:
    """Queue the same email, Message-ID and all, under its key again. It keeps a future time.

    Raises `IdempotencyConflict` if the key has meanwhile gone to another email, such as a retry.
    """
    db, now = Database(), clock.now()
    # Doubt stays, so that a failure now does not free the key; its time for retries starts again.
    values: dict[str, Any] = {"doubted_at": email.doubted_at and now}
    if email.send_by and clock.since(email.send_by) >= 0:
        values["send_by"] = None  # Whoever resends it now knows better.
    if not route_for(email.mailer).named(email.service):
        values["service"] = ""  # Doubt would tie it to a service that is no longer set up.
    to, step = State.IN_DOUBT if email.doubted_at else State.QUEUED, (Event.Kind.RESENT, by)
    due_at = now
    if email.scheduled_at and clock.since(email.scheduled_at) < 0 and not email.doubted_at:
        to, due_at = State.SCHEDULED, email.scheduled_at
    # Not `due_at`: `queued_at` must differ from last time, or a second click could act again.
    values.update(token=uuid4(), due_at=due_at, queued_at=now)
    with db.atomic():
        # A write, so that the purge cannot erase the content from here on.
        kept = db.rows(Email).filter(resendable(), pk=email.pk).update(finished_at=F("finished_at"))
        if not (kept and (queued := _decide(db, email, Transition.RESEND, to, step, **values))):
            return False
        if email.key_digest:
            _reclaim_key(db, queued)
    hand_off(db, email, later=later)
    return True


def _claim_key(db: Database, email: Email, keys: list[Key]) -> bool:
    claim = Claim(keys, email, takes_over=False)
    try:
        (holder,) = db.run(lambda: claims.claim(db, [claim]))
    except Contended:
        return False
    return holder is None or holder.email_id == email.pk


def _reclaim_key(db: Database, email: Email) -> None:
    assert email.key_digest
    key = Key(email.key_digest, email.key_kind, email.key_label, email.workspace_id)
    # A new token, for an admin page that still offers to release the key.
    db.rows(IdempotencyKey).filter(email_id=email.pk, response=None).update(token=uuid4())
    # History remembers a retry after its key has expired or been released.
    others = db.rows(Email).filter(key_digest=email.key_digest).exclude(pk=email.pk)
    since_then = others.exclude(status__in=_NOT_SENT).exclude(finished_at__lt=email.created_at)
    if not _claim_key(db, email, [key]) or since_then.exists():
        raise IdempotencyConflict(
            _("Another email has used the same key since, so resending could duplicate it.")
        )


def mark_sent(email: Email, by: str) -> bool:
    # Dated by the attempt, so that it is not taken for a sign that the service is up now.
    sent_at = email.sent_at or email.doubted_at or clock.now()
    values = _without_doubt(email) | {"refused": doubt.still_refused(email), "sent_at": sent_at}
    step = (Event.Kind.MARKED_SENT, by)
    return bool(_decide(Database(), email, Transition.MARK_SENT, State.SENT, step, **values))


def mark_not_sent(email: Email, by: str) -> bool:
    """It fails, which frees its key, unless some recipients got it before the doubt arose."""
    to, step = State.SENT if email.sent_at else State.FAILED, (Event.Kind.NOT_SENT, by)
    values = _without_doubt(email)
    return bool(_decide(Database(), email, Transition.MARK_NOT_SENT, to, step, **values))


def _without_doubt(email: Email) -> dict[str, Any]:
    values: dict[str, Any] = {"token": None, "doubted_at": None, "pending": None}
    return values | {"content": None} if doubt.content_has_expired(email) else values


def cancel(email: Email, by: str) -> bool:
    """The key is kept, so that a retry of the job does not undo the decision."""
    db, canceled = Database(), copy.copy(email)
    events = [Event(email_id=email.pk, kind=Event.Kind.CANCELED, detail=by)]
    with db.atomic():
        if not move(db, canceled, Transition.CANCEL, events=events, token=None):
            return False
        if keys := repeats.unclaimed_keys(email):
            _claim_key(db, canceled, keys)
    return True


def reschedule(email: Email, when: datetime) -> bool:
    db = Database()
    times: dict[str, Any] = dict.fromkeys(("scheduled_at", "due_at", "queued_at"), when)
    if moved := move(db, email, Transition.RESCHEDULE, token=None, **times):
        db.after_commit(lambda: handoff.start(db, [email]))
    return moved


def release(email: Email, by: str, *, later: bool = False) -> bool:
    """Have a held email probe its service now. If that is still down, it is held again."""
    db, now, step = Database(), clock.now(), (Event.Kind.RELEASED, by)
    # It has been due all along: mail that is overdue stays so until a worker takes it up.
    due_at = min(email.scheduled_at or email.created_at, now)
    values = {"token": uuid4(), "due_at": due_at, "queued_at": now}
    with db.atomic():
        if email.due_at or not _decide(db, email, Transition.RELEASE, State.QUEUED, step, **values):
            return False
        db.rows(Outage).filter(pk=email.service).update(probe_at=now)
    hand_off(db, email, later=later)
    return True


def release_key(key: IdempotencyKey, by: str = "") -> bool:
    """Let a finished key be used again."""
    db = Database()
    row = db.rows(IdempotencyKey).filter(key_releasable(), pk=key.pk, token=key.token)
    with db.atomic():
        released = bool(row.delete()[0])
        if released and key.email_id and db.rows(Email).filter(pk=key.email_id).exists():
            step = Event(email_id=key.email_id, kind=Event.Kind.KEY_RELEASED, detail=by)
            sql.insert(db.connection, [step])
    return released
