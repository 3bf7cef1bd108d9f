"""Large bodies and files: stored in pieces, once for each digest, until their last user goes.

Nothing here waits for a lock, as it may run in the caller's transaction. So a part that another
transaction is writing or erasing is stored a second time.
"""

import hashlib
from collections.abc import Mapping, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any
from uuid import UUID

from django.db import OperationalError
from django.db.models import QuerySet

from django_idemmail import clock
from django_idemmail.database import isolation, sql
from django_idemmail.database.connection import Database
from django_idemmail.models import Part, PartPiece, PartUse

PIECE_SIZE = 512 * 1024
IN_PARTS = b"in parts"
"""Stands in a column for a response that is stored here."""
_PARTS_AT_ONCE = 500


def store(db: Database, parts_by_owner: Mapping[UUID, Sequence[bytes]]) -> None:
    """In the transaction that writes the owners."""
    ids: dict[bytes, UUID] = {}
    uses = []
    for owner, parts in parts_by_owner.items():
        for position, data in enumerate(parts):
            if data not in ids:
                digest = hashlib.sha256(data).hexdigest()
                ids[data] = _reuse(db, digest) or _write(db, digest, data)
            uses.append(PartUse(owner=owner, position=position, part_id=ids[data]))
    sql.insert(db.connection, uses)


def _lock(db: Database, ids: Sequence[UUID]) -> "QuerySet[Part, Any]":
    skip_locked = db.connection.features.has_select_for_update_skip_locked
    rows = db.rows(Part).filter(pk__in=ids).select_for_update(skip_locked=skip_locked)
    return rows.values_list("pk", flat=True)


def _reuse(db: Database, digest: str) -> UUID | None:
    if db.in_transaction and db.isolation != isolation.USUAL:
        return None  # Touching a row that others change could fail the caller's transaction.
    if not (ids := list(db.rows(Part).filter(digest=digest).values_list("pk", flat=True)[:20])):
        return None
    try:
        with db.atomic():
            for pk in _lock(db, ids)[:1]:
                # A write, so that an eraser with an older snapshot has to look again.
                db.rows(Part).filter(pk=pk).update(used_at=clock.now())
                return pk
    except OperationalError:
        if db.connection.needs_rollback:
            raise
    return None


def _write(db: Database, digest: str, data: bytes) -> UUID:
    sql.insert(db.connection, [part := Part(digest=digest)])
    for position, start in enumerate(range(0, len(data), PIECE_SIZE)):
        piece = PartPiece(part_id=part.pk, position=position, data=data[start : start + PIECE_SIZE])
        sql.insert(db.connection, [piece])
    return part.pk


def load(db: Database, owner: UUID) -> list[bytes]:
    uses = db.rows(PartUse).filter(owner=owner)
    ids = list(uses.order_by("position").values_list("part_id", flat=True))
    # Sorted here: MySQL would sort the data itself, in a temporary table.
    pieces = db.rows(PartPiece).filter(part_id__in=ids).values_list("part_id", "position", "data")
    by_part = groupby(sorted(pieces, key=itemgetter(0, 1)), itemgetter(0))
    parts = {pk: b"".join(piece[2] for piece in group) for pk, group in by_part}
    return [parts.get(pk, b"") for pk in ids]


def release(db: Database, owner: UUID) -> None:
    """In the transaction that erases the owner's content."""
    if uses := dict(db.rows(PartUse).filter(owner=owner).values_list("pk", "part_id")):
        db.rows(PartUse).filter(pk__in=uses).delete()
        erase_unused(db, list(uses.values()))


def erase_unused(db: Database, ids: Sequence[UUID]) -> None:
    """In a transaction. What is locked now is left to its next user, or to the purge."""
    connection = db.connection
    parts, pieces, uses = (model._meta.db_table for model in (Part, PartPiece, PartUse))
    for start in range(0, len(ids), _PARTS_AT_ONCE):
        for pk in list(_lock(db, ids[start : start + _PARTS_AT_ONCE])):
            params = [sql.adapt(connection, Part, "id", pk)]
            # SQL: the ORM would look first, by a snapshot that may be older than the lock.
            unused = f"NOT EXISTS (SELECT 1 FROM {uses} WHERE part_id = %s)"
            erase = sql.Statement(f"DELETE FROM {parts} WHERE id = %s AND {unused}", params * 2)
            if sql.execute(connection, erase):
                erase = sql.Statement(f"DELETE FROM {pieces} WHERE part_id = %s", params)
                sql.execute(connection, erase)
