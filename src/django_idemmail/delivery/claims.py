"""An email's claim on its keys, and what happens when they are taken."""

import logging
from collections.abc import Callable, Sequence
from uuid import UUID

from django_idemmail import clock, signals
from django_idemmail.conf import config
from django_idemmail.database import STORE_ERRORS, Database, Statement
from django_idemmail.delivery import ledger, reports
from django_idemmail.exceptions import IdempotencyConflict
from django_idemmail.keys import store
from django_idemmail.keys.derive import Key
from django_idemmail.keys.store import Holder
from django_idemmail.models import Email, FurtherRecipient, KeyKind
from django_idemmail.signals import SendResult

logger = logging.getLogger("django_idemmail")

_LOOK_AGAIN_AFTER = 2


def claim(
    db: Database, email: Email, keys: Sequence[Key], insert: Callable[[], bool]
) -> Holder | None:
    """Win the keys for `email` by way of `insert`, or return the holder that has them."""
    holder = store.claim(db, keys, insert)
    if holder and holder.email_id and holder.lapsed:
        ledger.lapse(db, [holder.email_id])
        holder = store.claim(db, keys, insert)
    # It is our own if an earlier try was committed but its answer was lost.
    return None if holder and holder.email_id == email.pk else holder


def check_same_envelope(email: Email, holder: Holder) -> None:
    if email.key_kind == KeyKind.EXPLICIT and holder.envelope_hash != email.envelope_hash:
        raise IdempotencyConflict(
            f"The idempotency key {email.key!r} was used for an email with other recipients or "
            f"another subject ({holder.email_id}). Give each email a key of its own."
        )


def replay_result(key: str | None, holder: Holder) -> SendResult:
    return SendResult(holder.email_id, key, str(holder.status), replayed=True)


def count_replay(db: Database, holder: Holder, key: str | None, *, differs: bool) -> None:
    """Note a repeat on its original. The repeat was held back whether or not this works."""
    values: dict[str, object] = {
        "repeats": Statement("repeats + 1", []),
        "repeated_at": clock.now(),
    }
    if differs:
        values["differing_repeats"] = Statement("differing_repeats + 1", [])
        logger.warning("A repeat of email %s had other content; it was not sent.", holder.email_id)
    try:
        db.guarded(lambda: db.update(Email, values, id=holder.email_id))
    except STORE_ERRORS as error:
        logger.warning("A repeat of email %s could not be counted: %s", holder.email_id, error)
    signals.email_replayed.send_robust(Email, result=replay_result(key, holder))


def share_task_key(db: Database, keys: Sequence[Key], holder: Holder) -> None:
    """A task whose mail a content key held back must not send it when retried an hour later."""
    if len(keys) > 1 and holder.digest != keys[0].digest:
        expires_at = clock.after(config().key_ttl)
        row = store.row_for(keys[0], email_id=holder.email_id, expires_at=expires_at)
        db.insert([row], ignore_taken=True)


def unclaimed_keys(email: Email) -> list[Key]:
    return [
        Key(UUID(digest), kind, email.key_label if position == 0 else "", email.workspace_id)
        for position, (digest, kind) in enumerate(email.unclaimed_keys or ())
    ]


def claim_committed(db: Database, email: Email) -> SendResult | None:
    """Claim the keys of an email that was written in a transaction.

    Return None if it may now be delivered, or else what became of it.
    """
    if not (keys := unclaimed_keys(email)):
        return None
    mine = {"id": email.pk, "token": email.token}

    def insert() -> bool:
        with db.atomic():
            if not db.update(Email, {"unclaimed_keys": None}, **mine):
                return True  # Another owner has it; the check before sending will say so.
            rows = [store.row_for(key, email_id=email.pk) for key in keys]
            if db.insert(rows, ignore_taken=True) == len(rows):
                return True
            db.roll_back()
            return False

    holder = claim(db, email, keys, insert)
    if holder is None:
        email.unclaimed_keys = None
        return None
    if holder.running:  # It may yet fail, and then this one has to go.
        db.update(Email, {"due_at": clock.after(_LOOK_AGAIN_AFTER)}, **mine)
        return reports.result_of(email)
    try:
        check_same_envelope(email, holder)
    except IdempotencyConflict as conflict:
        ledger.fail_unsent(db, email, str(conflict))
        return reports.result_of(email)
    with db.atomic():
        if not db.rows(Email).filter(**mine).delete()[0]:
            return reports.result_of(email)
        db.rows(FurtherRecipient).filter(email_id=email.pk).delete()
        share_task_key(db, keys, holder)
    count_replay(db, holder, email.key, differs=holder.content_hash != email.content_hash)
    return replay_result(email.key, holder)
