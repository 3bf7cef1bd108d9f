"""The one claim on keys: it is won, or the answer is a holder, which is a replay or busy.

The database is the only authority, and the key table's primary key picks the winner.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from uuid import UUID, uuid4

from django.db import IntegrityError
from django.db.models import Model

from django_idemmail import clock
from django_idemmail.conf import config
from django_idemmail.database import Contended, Database, sql
from django_idemmail.delivery import holding, lapses
from django_idemmail.delivery.holding import Holder
from django_idemmail.delivery.states import State
from django_idemmail.delivery.transitions import Transition, key_lifetime, key_outcome, move
from django_idemmail.keys.derive import Key
from django_idemmail.models import Email, IdempotencyKey, KeyKind
from django_idemmail.models.fields import new_row

_KEYS = IdempotencyKey._meta.db_table
_FOR_A_REQUEST = f"""
    WITH won AS (
        INSERT INTO {_KEYS} (id, token, kind, label, request_hash, created_at, expires_at)
        SELECT %s, %s, %s, %s, '', %s, %s WHERE {{}} ON CONFLICT DO NOTHING
        RETURNING token, response, request_hash, TRUE
    )
    SELECT * FROM won UNION ALL
    SELECT token, response, request_hash, expires_at > %s AND email_id IS NULL
    FROM {_KEYS} WHERE id = %s
"""
# With a test for each row, and without.
_ROWS_UNLESS_TAKEN, _ROWS_AT_ONCE = 8, 500
_ROUNDS = 5
_LOOK_AGAIN_AFTER = 2


@dataclass(slots=True, repr=False, eq=False)
class Claim:
    keys: Sequence[Key]
    email: Email | None = None
    rows: Sequence[Model] = ()
    """Stored together with the keys, or not at all."""
    columns: dict[str, Any] = field(default_factory=dict)
    """Further fields of each key's row."""
    takes_over: bool = True
    token: UUID = field(default_factory=uuid4)
    seen_taken: bool | None = field(default=None, init=False)
    """What a look has just found. True says no more than that a closer one is due."""

    def may_replace(self, holder: Holder) -> bool:
        same = self.email is not None and self.email.envelope_hash == holder.envelope_hash
        return self.takes_over and same and holder.stalled

    def row_for(self, key: Key) -> IdempotencyKey:
        columns: dict[str, Any] = {"label": key.label, "request_hash": key.visitor}
        if email := self.email:
            columns["email_id"] = email.pk
            # It may outlive history, and an address must not.
            if email.key_ttl and "@" in key.label:
                columns["label"] = ""
            if email.finished_at:
                left = key_lifetime(email, key.kind) - clock.since(email.finished_at)
                columns |= {"expires_at": clock.after(left), **key_outcome(email, email.status)}
        identity = {"id": key.digest, "workspace_id": key.workspace_id, "kind": key.kind}
        return new_row(IdempotencyKey, token=self.token, **identity, **columns | self.columns)


def holders(db: Database, claims: Sequence[Claim]) -> list[Holder | None]:
    """What stands in the way of each claim now. It writes nothing."""
    stored = holding.read(db, _keys_of(claims))
    for claim in claims:
        claim.seen_taken = any(key.digest in stored for key in claim.keys)
    return [obstacle(claim, stored) for claim in claims]


def claim(db: Database, claims: Sequence[Claim]) -> list[Holder | None]:
    """Store each claim, or give its holder. They share no key. Call it through `Database.run`."""
    try:
        return [None] * len(claims) if _insert_if_free(db, claims) else _claim(db, claims)
    except IntegrityError as error:
        raise Contended("Other processes keep claiming this key.") from error


def _insert_if_free(db: Database, claims: Sequence[Claim]) -> bool:
    """The usual case. On PostgreSQL it is one round trip."""
    seen = {claim.seen_taken for claim in claims}
    for claim in claims:
        claim.seen_taken = None  # A second try comes of a race.
    connection, unseen = db.connection, seen == {None} and len(claims) == 1
    if not (unseen or seen == {False}):
        return False
    keys, rows = _key_rows(claims), [row for claim in claims for row in claim.rows]
    if not 0 < len(keys) + len(rows) <= _ROWS_AT_ONCE:
        return False
    if connection.vendor == "postgresql":
        if unseen and keys:
            return store_unless_taken(db, claims[0], [*rows, *keys])
        sql.insert_at_once(connection, [*rows, *keys])
        return True
    with suppress(IntegrityError), db.atomic():
        sql.insert(connection, keys)
        sql.insert(connection, rows)
        return True
    return False


def store_unless_taken(db: Database, claim: Claim, rows: Sequence[Model]) -> bool:
    """On PostgreSQL, in one round trip: insert a few rows if none of the keys has one."""
    if db.connection.vendor != "postgresql" or len(rows) > _ROWS_UNLESS_TAKEN:
        return False
    stored = any_stored(db, [claim])
    return stored is not None and sql.insert_unless(db.connection, stored, rows)


def any_stored(db: Database, claims: Sequence[Claim]) -> sql.Statement | None:
    return holding.any_stored(db, _keys_of(claims))


def _keys_of(claims: Sequence[Claim]) -> list[Key]:
    return [key for claim in claims for key in claim.keys]


def _key_rows(claims: Sequence[Claim]) -> list[IdempotencyKey]:
    """In one order, so that two batches cannot deadlock."""
    return sorted((one.row_for(key) for one in claims for key in one.keys), key=lambda row: row.pk)


def claim_for_stored(db: Database, email: Email, keys: Sequence[Key]) -> Holder | None:
    """For an email that a transaction stored without its keys. It stays so if they are taken.

    If another owner has the email by now, the point of no return will say so.
    """
    wanted, unclaimed = Claim(keys, email), email.unclaimed_keys
    state = State.SCHEDULED if email.scheduled_at else State.QUEUED
    mine = {"token": email.token}
    take = partial(move, db, email, Transition.CLAIM_KEYS, state, only_if=mine, unclaimed_keys=None)

    def in_one_round_trip() -> bool:
        if db.connection.vendor == "postgresql" and not db.connection.in_atomic_block:
            with suppress(IntegrityError):
                return take(unless=any_stored(db, [wanted]), events=_key_rows([wanted]))
        return False

    def in_a_transaction() -> Holder | None:
        with db.atomic():
            holder = claim(db, [wanted])[0] if take() else None
            if holder is None or holder.email_id == email.pk:
                return None
            again = max(filter(None, [clock.after(_LOOK_AGAIN_AFTER), email.scheduled_at]))
            db.rows(Email).filter(pk=email.pk).update(unclaimed_keys=unclaimed, due_at=again)
            return holder

    return db.run(lambda: None if in_one_round_trip() else in_a_transaction())


def claim_for_request(db: Database, claim: Claim, only_if: sql.Statement) -> Holder | None:
    """On PostgreSQL, in one round trip that no race can fail: the holder of a key with no email.

    That is this claim itself if the key was free. None leaves the matter to `claim`.
    """
    (key,), now = claim.keys, clock.now()
    if not key.label.isascii():  # The database's encoding may not hold it.
        return None
    connection = db.connection
    as_of, lapse = (
        sql.adapt(connection, IdempotencyKey, "expires_at", moment)
        for moment in (now, claim.columns["expires_at"])
    )
    row = [key.digest, claim.token, str(key.kind), key.label, now, lapse]
    params = [*row, *only_if.params, as_of, key.digest]
    found = sql.fetch(connection, sql.Statement(_FOR_A_REQUEST.format(only_if.sql), params))
    for token, response, request_hash, in_force in found:
        if in_force:
            kept = None if response is None else bytes(response)
            return Holder(key.digest, token, None, kept, request_hash, expired=False)
    return None


def _claim(db: Database, claims: Sequence[Claim]) -> list[Holder | None]:
    stored, holders = _read_after_lapses(db, claims)
    winners = [claim for claim, holder in zip(claims, holders, strict=True) if holder is None]
    if not winners:
        return holders
    keys = db.rows(IdempotencyKey)
    with db.atomic(savepoint=False):
        rows: list[Model] = []
        for row in _key_rows(winners):
            if (old := stored.get(row.pk)) and not old.dead:
                # Another visitor's. It follows the latest email, for senders who match anyone.
                moved = ("email_id", "token", "request_hash", "expires_at")
                keys.filter(pk=row.pk).update(**{name: getattr(row, name) for name in moved})
                continue
            if old and old.token:
                dead = keys.filter(pk=row.pk, token=old.token)
                # Checked again, since a lapsed lock's owner may have completed it meanwhile.
                (dead.filter(expires_at__lte=clock.now()) if old.expired else dead).delete()
            rows.append(row)
        sql.insert(db.connection, rows)
        sql.insert(db.connection, [row for claim in winners for row in claim.rows])
    return holders


def _read_after_lapses(
    db: Database, claims: Sequence[Claim]
) -> tuple[dict[UUID, Holder], list[Holder | None]]:
    lapsed: dict[UUID | None, Email] = {}
    for _ in range(_ROUNDS):
        stored = holding.read(db, _keys_of(claims))
        holders = [obstacle(claim, stored) for claim in claims]
        settled = True
        for claim, holder in zip(claims, holders, strict=True):
            if holder is None or holder.email_id is None:
                continue
            holder.lapsed_email = lapsed.get(holder.email_id)
            if holder.lapsed:
                lapsed |= {email.pk: email for email in lapses.lapse(db, [holder.email_id])}
                settled = False
            elif claim.may_replace(holder):
                lapses.take_over(db, holder.email_id)
                settled = False
        if settled:
            break
    return stored, holders


def obstacle(claim: Claim, stored: dict[UUID, Holder]) -> Holder | None:
    found = ((key, stored[key.digest]) for key in claim.keys if key.digest in stored)
    return next((holder for key, holder in found if holder.holds_back(key)), None)


def share_task_key(db: Database, keys: Sequence[Key], holder: Holder) -> None:
    """A task whose mail a content key held back must not send it when retried an hour later."""
    if keys and keys[0].kind == KeyKind.TASK and holder.digest != keys[0].digest:
        columns = {"email_id": holder.email_id, "expires_at": clock.after(config().key_ttl)}
        claim(db, [Claim(keys[:1], columns=columns)])
