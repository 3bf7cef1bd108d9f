"""What happens to an email whose key is taken."""

import logging
from collections.abc import Sequence
from uuid import UUID

from django.db import Error

from django_idemmail import clock, signals
from django_idemmail.database import Database, backlog, parts, sql
from django_idemmail.delivery import claims, lapses, reports
from django_idemmail.delivery.holding import Holder
from django_idemmail.delivery.states import State
from django_idemmail.delivery.transitions import Transition, move
from django_idemmail.exceptions import IdempotencyConflict
from django_idemmail.keys.derive import Key
from django_idemmail.models import Email, Event, FurtherRecipient, KeyKind, Tag
from django_idemmail.models.email import foreign_relations, refers_to
from django_idemmail.signals import SendResult

logger = logging.getLogger("django_idemmail")


def check_same_envelope(email: Email, holder: Holder) -> None:
    if email.key_kind == KeyKind.EXPLICIT and holder.envelope_hash != email.envelope_hash:
        raise IdempotencyConflict(
            f"The idempotency key {email.key!r} was used for an email with other recipients or "
            f"another subject ({holder.email_id}). Give each email a key of its own."
        )


def replay_result(key: str | None, holder: Holder) -> SendResult:
    return SendResult(holder.email_id, key, str(holder.status), replayed=True)


def note_replay(
    db: Database, holder: Holder, keys: Sequence[Key], key: str | None, *, differs: bool
) -> None:
    """Log, count and signal a repeat. It was held back whether or not this works."""
    guessed = keys[0].kind in (KeyKind.TASK, KeyKind.CONTENT)
    level = logging.WARNING if differs or guessed else logging.INFO
    how = (
        "had other content; it was not sent"
        if differs
        else f"was held back by its {keys[0].kind} key"
    )
    logger.log(level, "A repeat of email %s %s.", holder.email_id, how)
    values = {"repeats": sql.Statement("repeats + 1"), "repeated_at": clock.now()}
    if differs:
        values["differing_repeats"] = sql.Statement("differing_repeats + 1")

    def count() -> None:
        claims.share_task_key(db, keys, holder)
        sql.execute(db.connection, sql.update(db.connection, Email, values, id=holder.email_id))

    backlog.flush()  # The original's row may be in there.
    try:
        db.run_eventually(count)
    except Error as error:
        logger.warning("A repeat of email %s could not be counted: %s", holder.email_id, error)
    reports.tell(signals.email_replayed, result=replay_result(key, holder))


def announce_lapse(holder: Holder | None) -> None:
    if holder and holder.lapsed_email:
        reports.announce(holder.lapsed_email, lapses.SILENT)


def unclaimed_keys(email: Email) -> list[Key]:
    return [
        Key(UUID(digest), kind, "" if position else email.key_label, email.workspace_id, *visitor)
        for position, (digest, kind, *visitor) in enumerate(email.unclaimed_keys or ())
    ]


def claim_committed(db: Database, email: Email) -> SendResult | None:
    """Claim the keys of an email that was written in a transaction.

    Return None if it may now be delivered, or else what became of it.
    """
    if not (keys := unclaimed_keys(email)):
        return None
    if (holder := claims.claim_for_stored(db, email, keys)) is None:
        return None
    announce_lapse(holder)
    if holder.busy:  # It may yet fail, and then this one has to go.
        return reports.result_of(email)
    try:
        check_same_envelope(email, holder)
    except IdempotencyConflict as conflict:
        reason = str(conflict)
        if db.run(lambda: _close(db, email, State.FAILED, reason)):
            reports.announce(email, reason)
        return reports.result_of(email)
    if not db.run(lambda: _withdraw(db, email, holder)):
        return reports.result_of(email)
    note_replay(db, holder, keys, email.key, differs=holder.differs_from(email.content_hash))
    return replay_result(email.key, holder)


def _close(db: Database, email: Email, state: State, reason: str) -> bool:
    events = [Event(email_id=email.pk, kind=Event.Kind.BLOCKED, detail=reason)]
    mine = {"token": email.token}
    return move(db, email, Transition.CLAIM_KEYS, state, events=events, only_if=mine, token=None)


def _withdraw(db: Database, email: Email, holder: Holder) -> bool:
    """A repeat is counted on its original, and has no row, unless the project refers to it."""
    row = db.rows(Email).filter(pk=email.pk, token=email.token)
    if any(row.filter(refers_to(relation)).exists() for relation in foreign_relations()):
        return _close(db, email, State.CANCELED, f"It repeats email {holder.email_id}.")
    with db.atomic():
        if not row.update(token=email.token):  # Locks it, as deleting would look first.
            return False
        row.only("pk").delete()
        for model in (FurtherRecipient, Tag):
            db.rows(model).filter(email_id=email.pk).delete()
        parts.release(db, email.pk)
    return True
