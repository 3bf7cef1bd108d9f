"""An email whose claim the database did not answer: it was busy, or is down.

A named key fails closed. Other mail goes out, and is recorded later if it can be.
"""

import logging
from contextlib import suppress
from enum import Enum, auto

from django.db import Error

from django_idemmail.accept.memory import Memory
from django_idemmail.accept.message import OutgoingMessage
from django_idemmail.database import AnswerLost, Busy, Database
from django_idemmail.delivery import claims
from django_idemmail.delivery.holding import Holder
from django_idemmail.exceptions import DeliveryUnknown, IdempotencyUnavailable

logger = logging.getLogger("django_idemmail")


class Way(Enum):
    STORED_AFTER_COMMIT = auto()
    RECORDED_LATER = auto()
    UNRECORDED = auto()


def choose(
    own: Database, outside: Database, memory: Memory, one: OutgoingMessage, error: Error
) -> Way | Holder | Exception:
    """How it goes all the same; or who has its key; or why it is refused."""
    busy = isinstance(error, Busy)
    if busy and one.deferred and own.connection.in_atomic_block:
        one.validate()
        return Way.STORED_AFTER_COMMIT
    if one.send_at:  # It must not go early.
        raise unavailable(error)
    # It has no keys if its workspace could not be found.
    if one.naming.named and not (busy and one.claim.keys and _take_sqlites_lock(own)):
        raise unavailable(error)
    if isinstance(error, AnswerLost) and one.email.size:
        summary = f"The database went away, and email {one.email.pk} may or may not be queued."
        logger.error("%s %r", summary, error)
        raise DeliveryUnknown(summary) from error
    one.start()
    # Taken before the read, which finds the rivals that have won by now.
    if busy and (holder := look(outside, one, memory.take(one.claim))):
        return holder
    try:
        one.validate()
    except Exception as refusal:
        return refusal
    if busy:
        return Way.RECORDED_LATER
    logger.warning("An email goes out with no key and no history: %r", error)
    return Way.UNRECORDED


def _take_sqlites_lock(own: Database) -> bool:
    """No other process can then claim a key until the caller's transaction ends."""
    if own.in_transaction and own.connection.vendor == "sqlite":
        with suppress(Error):
            return own.run(lambda: True)
    return False


def look(db: Database, one: OutgoingMessage, in_memory: Holder | None) -> Holder | None:
    """Where nothing can be written, the keys may still be read."""
    if not in_memory or in_memory.busy:
        with suppress(Error):
            return db.read_even_if_stale(lambda: claims.holders(db, [one.claim])[0]) or in_memory
    return in_memory


def unavailable(error: Error) -> IdempotencyUnavailable:
    logger.error("An email was not sent, as its key could not be claimed: %r", error)
    refusal = IdempotencyUnavailable(
        f"The email was not sent, as its key could not be claimed: {error}"
    )
    refusal.__cause__ = error
    return refusal
