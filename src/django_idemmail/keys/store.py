"""The key table. The database is the only authority, and its unique index picks the winner."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from uuid import UUID, uuid4

from django_idemmail import clock
from django_idemmail.conf import config
from django_idemmail.database import Database, Statement
from django_idemmail.database.statements import placeholders
from django_idemmail.exceptions import IdempotencyInProgress
from django_idemmail.keys.derive import Key
from django_idemmail.models import Email, IdempotencyKey, KeyKind, Status

_HOLDERS = f"""
    SELECT k.id, k.token, k.email_id, k.expires_at <= %s, k.request_hash, k.response,
           e.status, e.due_at <= %s, e.queued_at IS NULL, e.envelope_hash, e.content_hash
    FROM {IdempotencyKey._meta.db_table} k
    LEFT JOIN {Email._meta.db_table} e ON e.id = k.email_id
    WHERE k.id IN
"""
_FINISHED = f"""
    SELECT expires_at > %s, request_hash, response FROM {IdempotencyKey._meta.db_table}
    WHERE id = %s
"""
# Each further round needs another process to claim and free the key in between.
_CLAIM_ROUNDS = 20


@dataclass(frozen=True, slots=True, repr=False)
class Holder:
    """A stored key, with what a repeat needs to know of its email."""

    digest: UUID
    token: UUID
    email_id: UUID | None
    expired: bool
    request_hash: str
    response: bytes | None
    status: str | None
    overdue: bool
    caller_waits: bool
    envelope_hash: str | None
    content_hash: str | None

    @property
    def abandoned(self) -> bool:
        """The backend's keys die with a failed email; a request's key outlives it."""
        if self.response is not None or self.email_id is None:
            return False
        return self.status in (Status.FAILED, None)

    @property
    def lapsed(self) -> bool:
        """Its email's owner went silent after committing to an attempt."""
        return self.status == Status.SENDING and bool(self.overdue)

    @property
    def running(self) -> bool:
        """Its owner is still at work, and may yet free it."""
        if self.email_id is None:
            return self.response is None
        return self.status == Status.SENDING and self.caller_waits


@dataclass(frozen=True, slots=True)
class Lock:
    """A request's claim on a key, until `complete`, `release` or LOCK_TIMEOUT."""

    key: Key
    token: UUID


def row_for(key: Key, *, token: UUID | None = None, **fields: Any) -> IdempotencyKey:
    return IdempotencyKey(
        id=key.digest,
        workspace_id=key.workspace_id,
        kind=key.kind,
        label=key.label,
        token=token or uuid4(),
        **fields,
    )


def _read(db: Database, keys: Sequence[Key]) -> list[Holder]:
    """The stored ones of `keys`, in the same order."""
    now = db.adapt(IdempotencyKey, "expires_at", clock.now())
    digests = [db.adapt(IdempotencyKey, "id", key.digest) for key in keys]
    found = {}
    for digest, token, email_id, expired, request_hash, response, *email in db.fetch(
        Statement(f"{_HOLDERS} ({placeholders(len(keys))})", [now, now, *digests])
    ):
        holder = Holder(
            _uuid(digest),
            _uuid(token),
            email_id and _uuid(email_id),
            bool(expired),
            request_hash,
            None if response is None else bytes(response),
            *email,
        )
        found[holder.digest] = holder
    return [found[key.digest] for key in keys if key.digest in found]


def _uuid(value: UUID | str) -> UUID:
    return value if isinstance(value, UUID) else UUID(value)


def holders(db: Database, keys: Sequence[Key]) -> list[Holder]:
    """The live holders of `keys`. Writes nothing, so it is safe in the caller's transaction."""
    return [holder for holder in _read(db, keys) if not (holder.expired or holder.abandoned)]


def finished(db: Database, key: Key) -> tuple[str, bytes] | None:
    """The request hash and the response that `complete` kept: a replay's one cheap read."""
    now = db.adapt(IdempotencyKey, "expires_at", clock.now())
    digest = db.adapt(IdempotencyKey, "id", key.digest)
    for live, request_hash, response in db.fetch(Statement(_FINISHED, [now, digest])):
        if live and response is not None:
            return request_hash, bytes(response)
    return None


def claim(db: Database, keys: Sequence[Key], insert: Callable[[], bool]) -> Holder | None:
    """Call `insert`, clearing dead keys out of its way. Return the live holder that stops it."""
    for _ in range(_CLAIM_ROUNDS):
        if insert():
            return None
        for holder in _read(db, keys):
            if not (holder.abandoned or holder.expired):
                return holder
            dead = db.rows(IdempotencyKey).filter(pk=holder.digest, token=holder.token)
            if holder.abandoned:
                dead.delete()
            else:
                # Checked again, since a lapsed lock's owner may have completed it meanwhile.
                dead.filter(expires_at__lte=clock.now()).delete()
    raise IdempotencyInProgress("Other processes keep claiming and freeing this key.")


def lock(db: Database, key: Key, token: UUID | None = None) -> Lock | Holder:
    """Safe to repeat with the same `token`."""
    token = token or uuid4()
    row = row_for(key, token=token, expires_at=clock.after(config().lock_timeout))
    holder = claim(db, [key], lambda: bool(db.insert([row], ignore_taken=True)))
    # The token matches if an earlier try was committed but its answer was lost.
    return holder if holder and holder.token != token else Lock(key, token)


def complete(
    db: Database, lock: Lock, *, response: bytes, request_hash: str, email_id: UUID | None = None
) -> bool:
    """Keep a request's response for KEY_TTL. False if the lock has gone to someone else."""
    values = {
        "email_id": email_id,
        "request_hash": request_hash,
        "response": response,
        "expires_at": clock.after(config().key_ttl),
    }
    return bool(db.update(IdempotencyKey, values, id=lock.key.digest, token=lock.token))


def release(db: Database, lock: Lock) -> None:
    db.rows(IdempotencyKey).filter(pk=lock.key.digest, token=lock.token, response=None).delete()


def lock_all(db: Database, keys: Sequence[Key], token: UUID) -> list[Lock | Holder]:
    """`lock` for distinct keys, in a few statements."""
    if len(keys) < 2:
        return [lock(db, key, token) for key in keys]
    expires_at = clock.after(config().lock_timeout)
    rows = [row_for(key, token=token, expires_at=expires_at) for key in keys]
    # In one order and one transaction: of two equal batches, one gets every key.
    with db.atomic():
        if db.insert(sorted(rows, key=lambda row: row.pk), ignore_taken=True) == len(rows):
            return [Lock(key, token) for key in keys]
        live = {holder.digest: holder for holder in holders(db, keys)}
        found = [live.get(key.digest) or lock(db, key, token) for key in keys]
    return [
        Lock(key, token) if one.token == token else one
        for key, one in zip(keys, found, strict=True)
    ]


def complete_all(db: Database, results: Mapping[Lock, Mapping[str, Any]]) -> bool:
    """`complete`, given its keyword arguments for each lock. If False, roll back."""
    if len(results) < 2:
        return all(complete(db, one, **result) for one, result in results.items())
    values: dict[str, Any] = {"expires_at": clock.after(config().key_ttl)}
    digests = [db.adapt(IdempotencyKey, "id", one.key.digest) for one in results]
    for column in ("email_id", "request_hash", "response"):
        cells = [db.adapt(IdempotencyKey, column, result[column]) for result in results.values()]
        values[column] = Statement(
            f"CASE id {'WHEN %s THEN %s ' * len(results)}END",
            [param for pair in zip(digests, cells, strict=True) for param in pair],
        )
    mine = {"id": [one.key.digest for one in results], "token": list({r.token for r in results})}
    return db.update(IdempotencyKey, values, **mine) == len(results)


def release_all(db: Database, locks: Sequence[Lock]) -> None:
    digests, tokens = [one.key.digest for one in locks], {one.token for one in locks}
    db.rows(IdempotencyKey).filter(pk__in=digests, token__in=tokens, response=None).delete()


def starting_lifetime(db: Database, email_ids: list[UUID]) -> Statement:
    """The write that starts the clock on the keys of emails that are no longer on their way."""
    short, long = (
        db.adapt(IdempotencyKey, "expires_at", clock.after(seconds))
        for seconds in (config().content_window, config().key_ttl)
    )
    expiry = Statement(f"CASE kind WHEN '{KeyKind.CONTENT}' THEN %s ELSE %s END", [short, long])
    return db.updating(IdempotencyKey, {"expires_at": expiry}, email_id=email_ids, response=None)


def keep_alive(db: Database, email_id: UUID) -> None:
    db.update(IdempotencyKey, {"expires_at": None}, email_id=email_id, response=None)


def free(db: Database, email_id: UUID) -> None:
    db.rows(IdempotencyKey).filter(email_id=email_id, response=None).delete()
