"""The one claim on keys: it is won, or the answer is a holder, which is a replay or busy.

The database is the only authority, and the key table's primary key picks the winner.
"""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Self
from uuid import UUID, uuid4

from django.db import IntegrityError
from django.db.models import Model

from django_idemmail import clock
from django_idemmail.conf import config
from django_idemmail.database import Contended, Database, sql
from django_idemmail.delivery import lapses
from django_idemmail.delivery.transitions import key_lifetime, key_outcome
from django_idemmail.keys.derive import Key
from django_idemmail.models import Email, IdempotencyKey, KeyKind, Status
from django_idemmail.models.fields import new_row

_KEYS = IdempotencyKey._meta.db_table
_HOLDERS = f"""
    SELECT k.id, k.token, k.email_id, k.response, k.request_hash, k.expires_at <= %s,
           COALESCE(e.status, k.outcome), COALESCE(e.envelope_hash, k.envelope_hash),
           e.content_hash, e.queued_at IS NULL, e.due_at <= %s,
           e.due_at <= %s AND e.doubted_at IS NULL
    FROM {_KEYS} k LEFT JOIN {Email._meta.db_table} e ON e.id = k.email_id
    WHERE k.id IN
"""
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

    def row_for(self, key: Key) -> IdempotencyKey:
        columns: dict[str, Any] = {"label": key.label, "request_hash": key.visitor}
        if email := self.email:
            columns["email_id"] = email.pk
            if (
                email.key_ttl and "@" in key.label
            ):  # It may outlive history, and an address must not.
                columns["label"] = ""
            if email.finished_at:
                left = key_lifetime(email, key.kind) - clock.since(email.finished_at)
                columns |= {"expires_at": clock.after(left), **key_outcome(email, email.status)}
        identity = {"id": key.digest, "workspace_id": key.workspace_id, "kind": key.kind}
        return new_row(IdempotencyKey, token=self.token, **identity, **columns | self.columns)


@dataclass(slots=True, repr=False)
class Holder:
    """A stored key, with what a repeat needs to know of its email."""

    digest: UUID
    token: UUID | None
    email_id: UUID | None
    response: bytes | None
    request_hash: str
    expired: bool
    status: str | None
    envelope_hash: str | None
    content_hash: str | None
    caller_waits: bool
    due: bool
    slow: bool
    """Its caller has been at it for TIMEOUT."""
    lapsed_email: Email | None = None
    """Set if this very claim found that its owner had gone silent."""

    @classmethod
    def in_memory(cls, key: Key, email: Email) -> Self:
        ended = email.finished_at
        expired = ended is not None and clock.since(ended) >= key_lifetime(email, key.kind)
        facts = (email.status, email.envelope_hash, email.content_hash, email.queued_at is None)
        return cls(key.digest, None, email.pk, None, key.visitor, expired, *facts, False, False)

    @property
    def busy(self) -> bool:
        """Its owner is still at work, and may yet free it. Otherwise a repeat is a replay."""
        if self.email_id is None:
            return self.response is None
        return self.caller_waits and not self.due and self.status in (Status.QUEUED, Status.SENDING)

    @property
    def dead(self) -> bool:
        """The backend's keys die with a failed email; a request's key outlives it."""
        failed = self.email_id and self.response is None and self.status in (Status.FAILED, None)
        return bool(self.expired or failed)

    @property
    def lapsed(self) -> bool:
        return self.status == Status.SENDING and self.due

    def differs_from(self, content_hash: str) -> bool:
        return self.content_hash not in (content_hash, None)  # None once history is gone.

    def stalled_for(self, claim: Claim) -> bool:
        """A retry may take its place, as it cannot have left."""
        same = claim.email is not None and claim.email.envelope_hash == self.envelope_hash
        starting = self.status == Status.QUEUED and self.caller_waits
        return claim.takes_over and same and starting and self.slow

    def holds_back(self, key: Key) -> bool:
        """A content key holds back nobody's repeat but its own visitor's, if it has one."""
        two_visitors = key.visitor and self.request_hash and key.visitor != self.request_hash
        return not (self.dead or two_visitors)


def holders(db: Database, claims: Sequence[Claim]) -> list[Holder | None]:
    """What stands in the way of each claim now. It writes nothing."""
    stored = _read(db, (key for claim in claims for key in claim.keys))
    for claim in claims:
        claim.seen_taken = any(key.digest in stored for key in claim.keys)
    return [_obstacle(claim, stored) for claim in claims]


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
    # In one order, so that two batches cannot deadlock.
    keys = sorted((c.row_for(key) for c in claims for key in c.keys), key=lambda row: row.pk)
    rows = [row for claim in claims for row in claim.rows]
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
    """Finds a row if any of their keys has one, dead or alive."""
    if not (digests := _digests(db, (key for claim in claims for key in claim.keys))):
        return None
    return sql.Statement(f"SELECT 1 FROM {_KEYS} WHERE id IN ({sql.marks(len(digests))})", digests)


def _digests(db: Database, keys: Iterable[Key]) -> list[Any]:
    connection = db.connection
    return [sql.adapt(connection, IdempotencyKey, "id", key.digest) for key in keys]


def claim_if_free(db: Database, claim: Claim, move: Callable[..., bool]) -> bool:
    """On PostgreSQL, in one round trip: move a stored email, and give it keys that nobody has."""
    if db.connection.vendor != "postgresql" or db.connection.in_atomic_block:
        return False
    with suppress(IntegrityError):
        return move(unless=any_stored(db, [claim]), events=list(map(claim.row_for, claim.keys)))
    return False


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
            no_email = (None, None, None, False, False, False)
            return Holder(key.digest, token, None, kept, request_hash, False, *no_email)
    return None


def _claim(db: Database, claims: Sequence[Claim]) -> list[Holder | None]:
    stored, holders = _read_after_lapses(db, claims)
    winners = [claim for claim, holder in zip(claims, holders, strict=True) if holder is None]
    if not winners:
        return holders
    keys = db.rows(IdempotencyKey)
    with db.atomic(savepoint=False):
        rows: list[Model] = []
        # In one order, so that two batches cannot deadlock.
        for row in sorted((c.row_for(key) for c in winners for key in c.keys), key=lambda r: r.pk):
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
        stored = _read(db, (key for claim in claims for key in claim.keys))
        holders = [_obstacle(claim, stored) for claim in claims]
        settled = True
        for claim, holder in zip(claims, holders, strict=True):
            if holder is None or holder.email_id is None:
                continue
            holder.lapsed_email = lapsed.get(holder.email_id)
            if holder.lapsed:
                lapsed |= {email.pk: email for email in lapses.lapse(db, [holder.email_id])}
                settled = False
            elif holder.stalled_for(claim):
                lapses.take_over(db, holder.email_id)
                settled = False
        if settled:
            break
    return stored, holders


def _obstacle(claim: Claim, stored: dict[UUID, Holder]) -> Holder | None:
    found = ((key, stored[key.digest]) for key in claim.keys if key.digest in stored)
    return next((holder for key, holder in found if holder.holds_back(key)), None)


def _read(db: Database, keys: Iterable[Key]) -> dict[UUID, Holder]:
    connection = db.connection
    if not (digests := _digests(db, keys)):
        return {}
    now, slow = (
        sql.adapt(connection, Email, "due_at", clock.after(seconds))
        for seconds in (0, max(config().lock_timeout - config().timeout, 0))
    )
    query = sql.Statement(f"{_HOLDERS} ({sql.marks(len(digests))})", [now, now, slow, *digests])
    found = {}
    for digest, token, email_id, response, *rest in sql.fetch(connection, query):
        ids = (_uuid(digest), _uuid(token), email_id and _uuid(email_id))
        found[ids[0]] = Holder(*ids, None if response is None else bytes(response), *rest)
    return found


def _uuid(value: UUID | str) -> UUID:
    return value if isinstance(value, UUID) else UUID(value)


def share_task_key(db: Database, keys: Sequence[Key], holder: Holder) -> None:
    """A task whose mail a content key held back must not send it when retried an hour later."""
    if keys and keys[0].kind == KeyKind.TASK and holder.digest != keys[0].digest:
        columns = {"email_id": holder.email_id, "expires_at": clock.after(config().key_ttl)}
        claim(db, [Claim(keys[:1], columns=columns)])
