"""The API's way in, for both protocols.

Keys are locked and committed first, so that a second request is turned away at once. Then key,
email and charge commit together. Whatever fails on the way stores nothing and frees its key.
"""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from email.errors import MessageError
from typing import Any
from uuid import uuid4

from django_idemmail.accept.allowance import Allowance
from django_idemmail.accept.draft import Draft, insert_all
from django_idemmail.database import STORE_ERRORS, Database, Statement
from django_idemmail.delivery import claims, ledger
from django_idemmail.exceptions import (
    IdemmailError,
    IdempotencyConflict,
    IdempotencyInProgress,
    IdempotencyUnavailable,
    UnsupportedMessage,
)
from django_idemmail.keys import store
from django_idemmail.keys.derive import Key
from django_idemmail.keys.store import Holder, Lock
from django_idemmail.models import Email

logger = logging.getLogger("django_idemmail")

LARGEST_MESSAGE = 40 * 1024 * 1024
# So many of these fit into one statement under any database's packet limit.
_SMALL_MESSAGE = 64 * 1024
_IN_PROGRESS = "A request with this key is still running. Try again shortly with the same key."


class MessageTooLarge(IdemmailError):
    pass


@dataclass(frozen=True)
class Dialect:
    source: str
    answer: Callable[[Email], bytes]
    """The body that says that an email was accepted."""
    refuses_differences: bool


@dataclass(eq=False, repr=False)
class Order:
    """One email that a request asks for, and what came of it: an `answer` or a `refusal`."""

    key: str | None
    request_hash: str
    build: Callable[[], Draft]
    """Makes the queued draft, or raises an `IdemmailError`. A replay does without it."""

    answer: bytes = b""
    refusal: IdemmailError | None = None
    replayed: bool = False
    differs: bool = False
    lock: Lock | None = None


class Intake:
    def __init__(self, db: Database, dialect: Dialect, allowance: Allowance) -> None:
        self.db, self.dialect, self.allowance = db, dialect, allowance
        self.accepted: list[Email] = []
        """Committed, and ready for `handoff.start`."""
        self._size = 0

    def take(self, orders: Sequence[Order]) -> None:
        """Settle each order. What it raises applies to them all, and none was accepted."""
        self.allowance.check()
        first = {order.key or order: order for order in reversed(orders)}
        self._round([order for order in orders if first[order.key or order] is order])
        # A key that comes twice in a batch meets its first use as a later request would.
        for order in orders:
            if first[order.key or order] is not order:
                try:
                    self._round([order])
                except IdemmailError as refusal:
                    order.refusal = refusal
                except STORE_ERRORS:
                    order.refusal = IdempotencyUnavailable("The database cannot be reached.")

    def _round(self, orders: list[Order]) -> None:
        drafts: dict[Order, Draft] = {}
        try:
            holders = self._lock([order for order in orders if order.key])
            for order in orders:
                try:
                    if order in holders:
                        self._replay(order, holders[order])
                    else:
                        drafts[order] = self._vetted(order)
                except IdemmailError as refusal:
                    order.refusal = refusal
            if drafts:
                self._accept(drafts)
        finally:
            self._release([order.lock for order in orders if order.lock])

    def _lock(self, orders: list[Order]) -> dict[Order, Holder]:
        db, holders, token = self.db, {}, uuid4()
        keys = [Key.explicit(str(order.key), self.allowance.workspace.pk) for order in orders]
        claimed = db.guarded(lambda: store.lock_all(db, keys, token)) if keys else []
        for order, key, found in zip(orders, keys, claimed, strict=True):
            if isinstance(found, Holder) and found.email_id and found.running and found.lapsed:
                ledger.lapse(db, [found.email_id])  # The backend's process died while sending.
                found = store.lock(db, key)
            if isinstance(found, Lock):
                order.lock = found
            else:
                holders[order] = found
        # For the whole batch: clients repeat a failed request, but never a failed item.
        if any(holder.running for holder in holders.values()):
            raise IdempotencyInProgress(_IN_PROGRESS)
        return holders

    def _release(self, locks: list[Lock]) -> None:
        if not locks:
            return
        try:
            self.db.guarded(lambda: store.release_all(self.db, locks))
        except STORE_ERRORS as error:
            logger.warning("A failed request's key stays locked until LOCK_TIMEOUT: %s", error)

    def _vetted(self, order: Order) -> Draft:
        draft = order.build()
        draft.set_keys([order.lock.key] if order.lock else [])
        try:
            draft.vet()
        except (ValueError, TypeError, LookupError, AttributeError, MessageError) as error:
            raise UnsupportedMessage(f"The email cannot be built: {error}") from error
        self._check_size(draft.email)
        return draft

    def _check_size(self, email: Email) -> None:
        # One email has been measured already; its stored form may be larger than its content.
        if self._size and self._size + email.size > LARGEST_MESSAGE:
            raise MessageTooLarge("The emails of one batch may have 40 MB in all.")
        if email.size > _SMALL_MESSAGE and self.db.connection.vendor == "mysql":
            # The server would hang up, and the client would retry that for ever.
            ((packet,),) = self.db.fetch(Statement("SELECT @@max_allowed_packet", []))
            escapes = sum(map(bytes(email.content or b"").count, b"\0\n\r\x1a\\'\""))
            if email.size + escapes + _SMALL_MESSAGE > packet:
                raise MessageTooLarge(
                    f"The email does not fit the database's max_allowed_packet of {packet} bytes."
                )
        self._size += email.size

    def _accept(self, drafts: dict[Order, Draft]) -> None:
        costs = [len(draft.envelope.recipients) for draft in drafts.values()]
        self.allowance.count_this_second(sum(costs))
        answers = {order: self.dialect.answer(draft.email) for order, draft in drafts.items()}
        paid: dict[Order, Draft] = {}

        def commit() -> None:
            nonlocal paid
            ids = [draft.email.pk for draft in paid.values()]
            if ids and self.db.rows(Email).filter(pk=ids[0]).exists():
                return  # An earlier try was committed, but its answer was lost.
            with self.db.atomic():
                for order, refusal in zip(
                    drafts, self.allowance.charge(self.db, costs), strict=True
                ):
                    order.refusal = refusal
                paid = {order: draft for order, draft in drafts.items() if not order.refusal}
                self._store(paid, answers)

        self.db.guarded(commit)
        for order, draft in paid.items():
            order.answer, order.lock = answers[order], None
            self.accepted.append(draft.email)

    def _store(self, drafts: dict[Order, Draft], answers: dict[Order, bytes]) -> None:
        results: dict[Lock, dict[str, Any]] = {
            order.lock: {
                "email_id": draft.email.pk,
                "request_hash": order.request_hash,
                "response": b"%s\n%s" % (self.dialect.source.encode(), answers[order]),
            }
            for order, draft in drafts.items()
            if order.lock
        }
        if not store.complete_all(self.db, results):
            raise IdempotencyInProgress(_IN_PROGRESS)  # A lock lapsed, and was taken over.
        insert_all(self.db, [one for one in drafts.values() if one.email.size <= _SMALL_MESSAGE])
        for draft in drafts.values():
            if draft.email.size > _SMALL_MESSAGE:
                insert_all(self.db, [draft])

    def _replay(self, order: Order, holder: Holder) -> None:
        source, _, answer = (holder.response or b"").partition(b"\n")
        if source.decode() == self.dialect.source:
            order.differs = holder.request_hash != order.request_hash
        else:  # It came through another door, so only the emails can be compared.
            answer, order.differs = self._answer_anew(holder), True
            with suppress(IdemmailError):
                order.differs = order.build().prints.content != holder.content_hash
        if order.differs and self.dialect.refuses_differences:
            raise IdempotencyConflict(
                "This key was used for a different request. Give each email a key of its own."
            )
        if self.allowance.limits_forwards:
            self.db.guarded(self._count_forward)
        claims.count_replay(self.db, holder, order.key, differs=order.differs)
        order.answer, order.replayed = answer, True

    def _count_forward(self) -> None:
        with self.db.atomic():
            if refusal := self.allowance.charge(self.db, [0])[0]:
                raise refusal

    def _answer_anew(self, holder: Holder) -> bytes:
        emails = self.db.rows(Email).defer("content")
        original = holder.email_id and emails.filter(pk=holder.email_id).first()
        if not original:  # The purge has only just taken it, so its key is expiring.
            raise IdempotencyInProgress(_IN_PROGRESS)
        return self.dialect.answer(original)
