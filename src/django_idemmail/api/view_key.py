"""The key of one request to an `idempotent` view: locked while it runs, then its response."""

import logging
from contextlib import suppress
from typing import NamedTuple, Self

from django.db import Error

from django_idemmail import clock
from django_idemmail.conf import config
from django_idemmail.database import Busy, Contended, Database, isolation, parts, sql
from django_idemmail.delivery import claims
from django_idemmail.delivery.claims import Claim
from django_idemmail.delivery.holding import Holder
from django_idemmail.exceptions import IdempotencyInProgress
from django_idemmail.keys.derive import Key
from django_idemmail.models import IdempotencyKey

logger = logging.getLogger("django_idemmail")

_MYSQL_LOCK = "MD5(CONCAT(DATABASE(), %s))"  # Its locks are the whole server's.


class Kept(NamedTuple):
    request_hash: str
    response: bytes


class ViewKey:
    """In a transaction, the key commits or rolls back with the view's own writes."""

    def __init__(self, db: Database, key: Key) -> None:
        self._db, self._digest = db, key.digest
        self._claim = Claim([key], columns={"expires_at": clock.after(config().lock_timeout)})
        self._holds_session_lock = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        # A twin that comes before the commit waits for the row, which is no longer for long.
        if self._holds_session_lock:
            connection = self._db.connection
            # The driver's cursor, as Django's refuses to run in a transaction that has failed.
            with suppress(Error), connection.cursor() as cursor, connection.wrap_database_errors:
                cursor.cursor.execute(f"DO RELEASE_LOCK({_MYSQL_LOCK})", [self._digest.hex])

    def claim(self) -> Kept | None:
        """None if the view is to run. Raises `IdempotencyInProgress` while a twin does."""
        db = self._db
        try:
            holder = self._in_one_round_trip() or db.run(self._lock)
        except Contended:  # A twin has committed since this transaction's snapshot was taken.
            raise IdempotencyInProgress from None
        except Busy:  # SQLite has another writer, and a replay needs none.
            if not (holder := db.read(self._holder)):
                raise
        # The token matches if an earlier try was committed but its answer was lost.
        if holder is None or holder.token == self._claim.token:
            return None
        if (response := holder.response) is None:
            raise IdempotencyInProgress
        if response == parts.IN_PARTS:
            response = b"".join(db.read(lambda: parts.load(db, self._digest)))
        return Kept(holder.request_hash, response)

    def complete(self, request_hash: str, response: bytes) -> None:
        db, large = self._db, len(response) > parts.PIECE_SIZE
        values = {
            "request_hash": request_hash,
            "response": parts.IN_PARTS if large else response,
            "expires_at": clock.after(config().key_ttl),
        }

        def write() -> bool:
            connection, mine = db.connection, {"id": self._digest, "token": self._claim.token}
            update = sql.update(connection, IdempotencyKey, values, **mine)
            return bool(sql.execute(connection, update))

        def write_with_parts() -> bool:
            with db.atomic(savepoint=False):
                if still_ours := write():
                    parts.release(db, self._digest)
                    parts.store(db, {self._digest: [response]})
                return still_ours

        work = write_with_parts if large else write
        if db.in_transaction:  # An error must undo the view's work too.
            work()
            return
        try:
            if not db.run(work, patience=3):
                logger.error("A view outlasted LOCK_TIMEOUT, and may have run twice.")
        except Error as error:  # The work is done, so the client must hear of it.
            logger.error("A view's response could not be kept for its key: %r", error)

    def release(self) -> None:
        mine = self._db.rows(IdempotencyKey).filter(pk=self._digest, token=self._claim.token)
        with suppress(Error):  # It lapses, or goes with the transaction that it is in.
            self._db.run(mine.filter(response=None).delete)

    def _holder(self) -> Holder | None:
        return claims.holders(self._db, [self._claim])[0]

    def _in_one_round_trip(self) -> Holder | None:
        """Settles a new key and a replay alike, but not an expired key or a race."""
        db = self._db
        if db.connection.vendor != "postgresql":
            return None
        if not db.in_transaction:
            return db.run(lambda: claims.claim_for_request(db, self._claim, sql.Statement("TRUE")))
        if db.isolation != isolation.USUAL:  # There a race is an error, so it needs a savepoint.
            return None
        with db.atomic(savepoint=False):
            return claims.claim_for_request(db, self._claim, self._advisory_lock())

    def _advisory_lock(self) -> sql.Statement:
        number = int.from_bytes(self._digest.bytes[8:], signed=True)
        return sql.Statement("pg_try_advisory_xact_lock(%s)", [number])

    def _lock(self) -> Holder | None:
        if not self._db.in_transaction or self._turn_twins_away():
            return claims.claim(self._db, [self._claim])[0]
        # The twin may itself be only a replay. At MySQL's SERIALIZABLE, a look would wait for it.
        waits = self._db.connection.vendor == "mysql" and self._db.isolation == isolation.STRICT
        if not waits and (holder := self._holder()):
            return holder
        raise IdempotencyInProgress

    def _turn_twins_away(self) -> bool:
        """Nobody else sees the key before the commit, so this takes a lock that does not wait."""
        connection = self._db.connection
        if connection.vendor == "postgresql":
            lock = self._advisory_lock()
        elif connection.vendor == "mysql":
            lock = sql.Statement(f"GET_LOCK({_MYSQL_LOCK}, 0)", [self._digest.hex])
        else:
            return True  # SQLite has one writer.
        won = bool(sql.fetch(connection, sql.Statement(f"SELECT {lock.sql}", lock.params))[0][0])
        self._holds_session_lock = won and connection.vendor == "mysql"
        return won
