"""Who holds a key, and what that means for a repeat."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self
from uuid import UUID

from django_idemmail import clock
from django_idemmail.conf import config
from django_idemmail.database import Database, sql
from django_idemmail.delivery.transitions import key_lifetime
from django_idemmail.keys.derive import Key
from django_idemmail.models import Email, IdempotencyKey, Status

_KEYS = IdempotencyKey._meta.db_table
_HOLDERS = f"""
    SELECT k.id, k.token, k.email_id, k.response, k.request_hash, k.expires_at <= %s,
           COALESCE(e.status, k.outcome), COALESCE(e.envelope_hash, k.envelope_hash),
           e.content_hash, e.queued_at IS NULL, e.due_at <= %s,
           e.due_at <= %s AND e.doubted_at IS NULL
    FROM {_KEYS} k LEFT JOIN {Email._meta.db_table} e ON e.id = k.email_id
    WHERE k.id IN
"""


@dataclass(slots=True, repr=False)
class Holder:
    """A stored key, with what a repeat needs to know of its email."""

    digest: UUID
    token: UUID | None
    email_id: UUID | None
    response: bytes | None
    request_hash: str
    expired: bool
    status: str | None = None
    envelope_hash: str | None = None
    content_hash: str | None = None
    caller_waits: bool = False
    due: bool = False
    slow: bool = False
    """Its caller has been at it for TIMEOUT."""
    lapsed_email: Email | None = None
    """Set if this very claim found that its owner had gone silent."""

    @classmethod
    def in_memory(cls, key: Key, email: Email) -> Self:
        ended = email.finished_at
        expired = ended is not None and clock.since(ended) >= key_lifetime(email, key.kind)
        facts = (email.status, email.envelope_hash, email.content_hash, email.queued_at is None)
        return cls(key.digest, None, email.pk, None, key.visitor, expired, *facts)

    @classmethod
    def claiming(cls, key: Key, email: Email) -> Self:
        """Another thread's claim is on its way to the database."""
        facts = (Status.QUEUED, email.envelope_hash, email.content_hash, True)
        return cls(key.digest, email.token, email.pk, None, key.visitor, False, *facts)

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

    @property
    def stalled(self) -> bool:
        """Its caller is slow, and it cannot have left."""
        return self.status == Status.QUEUED and self.caller_waits and self.slow

    def holds_back(self, key: Key) -> bool:
        """A content key holds back nobody's repeat but its own visitor's, if it has one."""
        two_visitors = key.visitor and self.request_hash and key.visitor != self.request_hash
        return not (self.dead or two_visitors)


def any_stored(db: Database, keys: Sequence[Key]) -> sql.Statement | None:
    """Finds a row if any of the keys has one, dead or alive."""
    if not (digests := _digests(db.connection, keys)):
        return None
    return sql.Statement(f"SELECT 1 FROM {_KEYS} WHERE id IN ({sql.marks(len(digests))})", digests)


def read(db: Database, keys: Sequence[Key]) -> dict[UUID, Holder]:
    connection = db.connection
    if not (digests := _digests(connection, keys)):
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


def _digests(connection: Any, keys: Sequence[Key]) -> list[Any]:
    return [sql.adapt(connection, IdempotencyKey, "id", key.digest) for key in keys]
