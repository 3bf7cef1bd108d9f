"""What becomes of an email whose owner has gone silent."""

from collections.abc import Sequence
from typing import Any
from uuid import UUID

from django_idemmail import clock
from django_idemmail.conf import config
from django_idemmail.database import Database
from django_idemmail.delivery import feedback
from django_idemmail.delivery.services import route_for
from django_idemmail.delivery.states import State
from django_idemmail.delivery.transitions import Transition, move
from django_idemmail.models import Email, Event, IdempotencyKey, KeyKind

SILENT = "The process that was sending it went silent."
_RETRIES_COME_WITHIN = clock.HOUR


def may_repeat(email: Email) -> bool:
    """Whether the service that may have this email still remembers its key."""
    assert email.doubted_at
    service = route_for(email.mailer).named(email.service)
    return service is not None and clock.since(email.doubted_at) < service.supports.keys_for


def lapse(db: Database, email_ids: Sequence[UUID]) -> list[Email]:
    """Past the point of no return, silence is doubt. Return those that this call moved.

    The token stays, so that the owner's late result can still settle them.
    """
    overdue = db.rows(Email).filter(Transition.LAPSE.applies, due_at__lte=clock.now())
    moved = []
    for email in overdue.filter(pk__in=email_ids).defer("content"):
        assert email.due_at
        # The attempt began when its lock did, and the service's memory of the key with it.
        began = clock.after(-clock.since(email.due_at) - config().lock_timeout)
        email.doubted_at = email.doubted_at or began
        again: dict[str, Any] = {"queued_at": email.queued_at or clock.now(), "due_at": clock.now()}
        long_ago = clock.since(email.due_at) > _RETRIES_COME_WITHIN
        to, values = (
            (State.IN_DOUBT, again) if email.size and may_repeat(email) else (State.UNKNOWN, {})
        )
        with db.atomic(savepoint=False):
            if move(
                db,
                email,
                Transition.LAPSE,
                to,
                events=[Event(email_id=email.pk, kind=Event.Kind.LAPSED, service=email.service)],
                only_if={"due_at": email.due_at},
                doubted_at=email.doubted_at,
                **values,
            ):
                if long_ago and to is State.UNKNOWN and not email.key_ttl:
                    _end_content_keys(db, email)
                moved += feedback.lock(db, [email.pk])
                feedback.take_in_early(db, moved[-1])  # A report may have ended the doubt.
    return moved


def _end_content_keys(db: Database, email: Email) -> None:
    """Or tomorrow's report, which finds the lapse, would be taken for a repeat of today's."""
    if config().content_window < _RETRIES_COME_WITHIN:
        guesses = db.rows(IdempotencyKey).filter(email=email, kind=KeyKind.CONTENT)
        guesses.update(expires_at=clock.now())


def take_over(db: Database, email_id: UUID) -> None:
    """Before that point, a retry takes its place. The owner, if it lives, can no longer send."""
    event = Event(email_id=email_id, kind=Event.Kind.TAKEN_OVER)
    move(db, Email(pk=email_id), Transition.TAKE_OVER, events=[event], token=None)
