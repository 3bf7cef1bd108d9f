"""The emails that a request asks for, in either protocol: each is accepted, replayed or refused.

Key, email and charge commit together, so a request that fails stores nothing and frees its key.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from email.errors import MessageError
from typing import Self

from django.db import Error

from django_idemmail import clock
from django_idemmail.accept import intake
from django_idemmail.accept.allowance import Allowance
from django_idemmail.accept.outgoing import Outgoing
from django_idemmail.api.compose import Composer
from django_idemmail.api.errors import ApiError, Cause, drop_frames
from django_idemmail.api.wire import LARGEST_MESSAGE
from django_idemmail.conf import config
from django_idemmail.database import Database
from django_idemmail.delivery import repeats, unsubscribed
from django_idemmail.delivery.claims import Claim
from django_idemmail.delivery.holding import Holder
from django_idemmail.exceptions import (
    IdemmailError,
    IdempotencyConflict,
    IdempotencyInProgress,
    IdempotencyUnavailable,
    RecipientBlocked,
    UnsupportedMessage,
)
from django_idemmail.keys.derive import Key
from django_idemmail.models import Email, Priority

_IN_PROGRESS = "A request with this key is still running. Try again shortly with the same key."
_MALFORMED = (ValueError, TypeError, LookupError, AttributeError, MessageError)


@dataclass(frozen=True)
class Protocol:
    source: str
    answer: Callable[[Email], bytes]
    """The body that says that an email was accepted."""
    refuses_differences: bool


@dataclass(eq=False, repr=False)
class Item:
    """One email of a request, and what came of it: an `answer` or a `refusal`."""

    key: str | None
    request_hash: str
    build: Callable[[], Outgoing]
    """May raise an `IdemmailError`. A replay does without it."""

    answer: bytes = b""
    refusal: IdemmailError | None = None
    replayed: bool = False
    differs: bool = False

    @classmethod
    def refused(cls, key: str | None, error: IdemmailError) -> Self:
        """One that cannot be read, and so is refused unless its key replays."""
        drop_frames(error)

        def build() -> Outgoing:
            raise error

        return cls(key, "", build)


class Sender:
    def __init__(
        self, db: Database, protocol: Protocol, composer: Composer, allowance: Allowance
    ) -> None:
        self.db, self.protocol, self.composer, self.allowance = db, protocol, composer, allowance
        self._size = 0

    def send(self, items: Sequence[Item]) -> list[Email]:
        """Return the accepted emails. What it raises applies to all, and none was accepted."""
        db = self.db
        self.allowance.check()
        claims = {item: Claim(self._keys(item)) for item in items}
        found = db.read(lambda: intake.look(db, [*claims.values()]))
        answers: dict[Item, intake.Answer] = dict(zip(items, found, strict=True))
        # For the whole batch: clients repeat a failed request, but never a failed item.
        if any(holder and holder.busy for holder in found):
            raise IdempotencyInProgress(_IN_PROGRESS)
        new: dict[Item, Outgoing] = {}
        for item, claim in claims.items():
            try:
                if not answers[item]:
                    new[item] = self._build(item, claim)
                    new[item].email.priority = Priority.for_batch(len(items))
            except IdemmailError as refusal:
                drop_frames(refusal)
                answers[item] = refusal
        for item, blocked in self._leave_out_unsubscribed(new):
            answers[item] = blocked
            del new[item]
        if new:
            answers.update(
                zip(new, intake.accept(db, [*new.values()], self.allowance), strict=True)
            )
        for item, answer in answers.items():
            try:
                if answer:
                    self._replay_or_refuse(item, claims[item].keys, answer)
            except IdemmailError as refusal:
                drop_frames(refusal)
                item.refusal = refusal
        return [one.email for item, one in new.items() if not answers[item]]

    def _keys(self, item: Item) -> list[Key]:
        return [Key.explicit(item.key, self.allowance.workspace.pk)] if item.key else []

    def _build(self, item: Item, looked: Claim) -> Outgoing:
        outgoing = item.build()
        outgoing.set_keys(looked.keys)
        outgoing.claim.seen_taken = looked.seen_taken
        item.answer = self.protocol.answer(outgoing.email)
        outgoing.claim.columns = {
            "request_hash": item.request_hash,
            "response": b"%s\n%s" % (self.protocol.source.encode(), item.answer),
            "expires_at": clock.after(config().key_ttl),
        }
        outgoing.pack()
        # One email has been measured already; its stored form may be larger than its content.
        if self._size and self._size + outgoing.email.size > LARGEST_MESSAGE:
            raise ApiError(Cause.TOO_LARGE, "The emails of one batch may have 40 MB in all.")
        self._size += outgoing.email.size
        return outgoing

    def _leave_out_unsubscribed(
        self, new: dict[Item, Outgoing]
    ) -> list[tuple[Item, RecipientBlocked]]:
        """Return those that have no recipient left."""
        everyone = [box for one in new.values() for box in one.envelope.recipients]
        gone, blocked = self.composer.unsubscribed_among(everyone), []
        for item, one in new.items():
            try:
                unsubscribed.leave_out(one.email, one.envelope, gone)
            except RecipientBlocked as refusal:
                blocked.append((item, refusal))
        return blocked

    def _replay_or_refuse(
        self, item: Item, keys: Sequence[Key], answer: Holder | Exception
    ) -> None:
        if isinstance(answer, Holder):
            return self._replay(item, keys, answer)
        if isinstance(answer, Error):
            raise IdempotencyUnavailable("The database cannot be reached.")
        if isinstance(answer, _MALFORMED) and not isinstance(answer, IdemmailError):
            raise UnsupportedMessage(f"The email cannot be built: {answer}") from answer
        raise answer

    def _replay(self, item: Item, keys: Sequence[Key], holder: Holder) -> None:
        if holder.busy:
            raise IdempotencyInProgress(_IN_PROGRESS)
        source, _, answer = (holder.response or b"").partition(b"\n")
        if source.decode() == self.protocol.source:
            item.differs = holder.request_hash != item.request_hash
        else:  # It came through another door, so only the emails can be compared.
            answer, item.differs = self._answer_anew(holder), True
            with suppress(IdemmailError):
                item.differs = holder.differs_from(item.build().prints.content)
        if item.differs and self.protocol.refuses_differences:
            raise IdempotencyConflict(
                "This key was used for a different request. Give each email a key of its own."
            )
        if self.allowance.limits_forwards:
            self.db.run(self._count_forward)
        repeats.note_replay(self.db, holder, keys, item.key, differs=item.differs)
        item.answer, item.replayed = answer, True

    def _count_forward(self) -> None:
        with self.db.atomic(), self.allowance.locked(self.db):
            if refusal := self.allowance.spend(0):
                raise refusal

    def _answer_anew(self, holder: Holder) -> bytes:
        original = self.db.rows(Email).defer("content").filter(pk=holder.email_id).first()  # type: ignore[misc]
        return self.protocol.answer(original or Email(pk=holder.email_id, status=holder.status))  # type: ignore[misc]
