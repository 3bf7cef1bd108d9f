"""The one way in. The backend and the API differ only in what they hand it."""

from collections.abc import Sequence
from contextlib import nullcontext
from copy import copy
from uuid import UUID

from django.db import Error

from django_idemmail.accept.allowance import Allowance, LimitReached
from django_idemmail.accept.outgoing import Outgoing
from django_idemmail.database import Contended, Database, isolation, parts, sql
from django_idemmail.delivery import claims, repeats
from django_idemmail.delivery.claims import Claim
from django_idemmail.delivery.holding import Holder
from django_idemmail.exceptions import is_interruption
from django_idemmail.models import Email

Answer = Holder | Exception | None
"""Who has the email's key, or why it is refused. None means that it is stored."""


def accept(
    db: Database, batch: Sequence[Outgoing], allowance: Allowance | None = None
) -> list[Answer]:
    """Store emails with their keys, in one commit. What it raises applies to them all."""
    firsts, twins = _without_twins(batch)
    answers = _accept(db, firsts, allowance)
    for twin in twins:  # It meets the first use of its key as a later call would.
        twin.claim.seen_taken = None
        try:
            answers |= _accept(db, [twin], allowance)
        except (Error, LimitReached) as error:
            answers[twin] = error
    return [answers.get(one) for one in batch]


def accept_in_transaction(db: Database, batch: Sequence[Outgoing]) -> list[Answer]:
    """Store emails in the caller's transaction. They claim their keys after the commit.

    A claim now would make others wait for the caller, and could deadlock with the caller's rows.
    """

    def store() -> dict[Outgoing, Answer]:
        # At this level a read takes locks, which could fail the caller's commit.
        keyed = batch if db.isolation != isolation.STRICT else ()
        if len(keyed) == 1 and _store_unclaimed_if_free(db, keyed[0]):
            return {}
        found = look(db, [one.claim for one in keyed])
        replays = {one: h for one, h in zip(keyed, found, strict=True) if h and not h.busy}
        answers = _validate(batch, {**replays})
        store_unclaimed(db, [one for one in batch if one not in answers])
        return answers

    answers = db.run(store)
    return [answers.get(one) for one in batch]


def store_unclaimed(db: Database, batch: Sequence[Outgoing]) -> None:
    for one in batch:
        one.leave_keys_unclaimed()
    with db.atomic(savepoint=False):
        sql.insert(db.connection, [row for one in batch for row in one.claim.rows])
        parts.store(db, {one.email.pk: one.parts for one in batch})


def _store_unclaimed_if_free(db: Database, one: Outgoing) -> bool:
    """The usual case, with the look and the write in one round trip where that is possible."""
    if one.worth_a_look or _validate([one], {}) or one.parts:
        return False
    one.leave_keys_unclaimed()
    return claims.store_unless_taken(db, one.claim, one.claim.rows)


def ensure_row(db: Database, one: Outgoing) -> bool:
    """After a claim that was cut short: wait for it if it is on its way, or else forestall it.

    False if it cannot have come so far as a claim.
    """
    if one.is_valid:
        row = copy(one.email)
        row.content = None if one.parts else row.content
        db.run(lambda: db.rows(Email).bulk_create([row], ignore_conflicts=True))
    return one.is_valid


def look(db: Database, wanted: Sequence[Claim]) -> list[Holder | None]:
    """The holders that a claim would be certain to meet."""
    pairs = zip(wanted, claims.holders(db, wanted), strict=True)
    return [None if h and (h.lapsed or claim.may_replace(h)) else h for claim, h in pairs]


def screen(db: Database, batch: Sequence[Outgoing]) -> dict[Outgoing, Answer]:
    """The answers that need no write: for replays that a look finds, and for refusals."""
    answers: dict[Outgoing, Answer] = {}
    if costly := [one for one in batch if one.worth_a_look]:
        found = db.read(lambda: look(db, [one.claim for one in costly]))
        answers = {one: holder for one, holder in zip(costly, found, strict=True) if holder}
    return _validate(batch, answers)


def _without_twins(batch: Sequence[Outgoing]) -> tuple[list[Outgoing], list[Outgoing]]:
    seen: set[UUID] = set()
    firsts: list[Outgoing] = []
    twins: list[Outgoing] = []
    for one in batch:
        digests = [key.digest for key in one.claim.keys]
        (firsts if seen.isdisjoint(digests) else twins).append(one)
        seen.update(digests)
    return firsts, twins


def _accept(
    db: Database, batch: Sequence[Outgoing], allowance: Allowance | None
) -> dict[Outgoing, Answer]:
    answers = screen(db, batch)
    if not (new := [one for one in batch if one not in answers]):
        return answers
    if allowance:
        allowance.count_this_second(sum(len(one.envelope.recipients) for one in new))
    tried = False

    def store() -> dict[Outgoing, Answer]:
        nonlocal tried
        rest, again, tried = new, tried, True
        if again:  # The last try may have been committed, and only its answer lost.
            ours = db.rows(Email).filter(pk__in=[one.email.pk for one in new])
            stored = set(ours.values_list("pk", flat=True))
            rest = [one for one in new if one.email.pk not in stored]
        if allowance and allowance.is_charged:
            return _pay_and_claim(db, rest, allowance)
        return _claim(db, rest)

    answers |= db.run(store)
    for answer in answers.values():
        if isinstance(answer, Holder):
            repeats.announce_lapse(answer)
    return answers


def _validate(batch: Sequence[Outgoing], answers: dict[Outgoing, Answer]) -> dict[Outgoing, Answer]:
    for one in batch:
        try:
            if one not in answers:
                one.validate()
        except Exception as error:
            if is_interruption(error):
                raise
            answers[one] = error
    return answers


def _claim(db: Database, batch: Sequence[Outgoing]) -> dict[Outgoing, Answer]:
    with db.atomic(savepoint=False) if any(one.parts for one in batch) else nullcontext():
        answers = dict(zip(batch, claims.claim(db, [one.claim for one in batch]), strict=True))
        if large := {one.email.pk: one.parts for one in batch if one.parts and not answers[one]}:
            parts.store(db, large)
    return {one: holder for one, holder in answers.items() if holder}


def _pay_and_claim(
    db: Database, batch: Sequence[Outgoing], allowance: Allowance
) -> dict[Outgoing, Answer]:
    """Key, email and charge commit together. A replay costs nothing, even with nothing left."""
    with db.atomic(savepoint=False), allowance.locked(db):
        answers: dict[Outgoing, Answer] = {}
        for one, holder in zip(
            batch, claims.holders(db, [one.claim for one in batch]), strict=True
        ):
            if holder:
                answers[one] = holder
            elif refusal := allowance.spend(len(one.envelope.recipients)):
                answers[one] = refusal
        if _claim(db, [one for one in batch if one not in answers]):
            raise Contended("A key was claimed between the look and the write.")
    return answers
