"""Remove what has had its time, in short batches that never wait for a row that is in use."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from typing import Any
from uuid import UUID

from django.db.models import (
    DO_NOTHING,
    PROTECT,
    RESTRICT,
    Exists,
    F,
    Field,
    OuterRef,
    ProtectedError,
    Q,
    QuerySet,
    RestrictedError,
)
from django.db.models.expressions import RawSQL

from django_idemmail import clock
from django_idemmail.conf import config
from django_idemmail.database import Database, parts, sql
from django_idemmail.models import (
    Email,
    Event,
    FurtherProviderId,
    FurtherRecipient,
    IdempotencyKey,
    Part,
    PartUse,
    Report,
    Status,
    Suppression,
    Tag,
    suppression,
)
from django_idemmail.models.email import foreign_relations, refers_to

BATCH_SIZE = 5000
_PER_DELETE = 500
_EMAILS = Email._meta.db_table
_OF_AN_EMAIL: list[Any] = [Event, FurtherRecipient, FurtherProviderId, Report, Tag]


@dataclass(frozen=True)
class Cleanup:
    """One kind of thing to remove. The writes are SQL: the ORM would send each id to and fro."""

    db: Database
    title: str
    rows: QuerySet[Any]
    order: str
    """An indexed time, so that each batch starts where the last one ended."""
    batch_size: int
    write: str
    """Lacks its WHERE, and must take a row out of `rows`."""
    follow_ups: Sequence[str] = ()
    """Each ends in the column that holds the id of a row that has gone."""

    def batches(self) -> Iterator[int]:
        """Do it, yielding the number of rows in each batch. Stopping midway does no harm.

        It ends only once a look from the start finds nothing. Rows may lie behind the last batch:
        one that was in use, or without USE_TZ those of the hour that the clocks repeat.
        """
        connection = self.db.connection
        size = min(self.batch_size, connection.features.max_query_params or self.batch_size)
        skip_locked = connection.features.has_select_for_update_skip_locked
        rest = rows = self.rows.select_for_update(skip_locked=skip_locked).order_by(self.order)
        while True:
            started = time.monotonic()
            count, reached = self.db.run(partial(self._one_batch, rest, size))
            if reached is None and rest is rows:
                return
            if reached is None:
                rest = rows
                continue
            if connection.vendor == "sqlite":  # Other writers do not queue, but poll for a gap.
                time.sleep(time.monotonic() - started)
            yield count
            rest = rows.filter(**{f"{self.order}__gte": reached})

    def _one_batch(self, rest: QuerySet[Any], size: int) -> tuple[int, datetime | None]:
        in_postgresql = self.db.connection.vendor == "postgresql"
        return self._in_the_server(rest[:size]) if in_postgresql else self._by_id(rest[:size])

    def _by_id(self, batch: QuerySet[Any]) -> tuple[int, datetime | None]:
        db = self.db
        with db.atomic():
            # Inside a transaction, run() takes SQLite's write lock before it reads.
            found = db.run(lambda: list(batch.values_list("pk", self.order)))
            if not found:
                return 0, None
            ids = [sql.adapt(db.connection, batch.model, "id", pk) for pk, _ in found]
            for write in (f"{self.write} WHERE id", *self.follow_ups):
                sql.execute(
                    db.connection, sql.Statement(f"{write} IN ({sql.marks(len(ids))})", ids)
                )
        return len(found), found[-1][1]

    def _in_the_server(self, batch: QuerySet[Any]) -> tuple[int, datetime | None]:
        # A row's physical address saves looking it up again by its id.
        places = batch.values(place=RawSQL("ctid", [], Field()), moment=F(self.order))
        follow_ups = "".join(
            f", then_{number} AS ({write} = ANY(ARRAY(SELECT id FROM gone)))"
            for number, write in enumerate(self.follow_ups)
        )
        with self.db.atomic():
            select, params = places.query.get_compiler(self.db.alias).as_sql()
            query = f"""
                WITH batch AS ({select}),
                gone AS ({self.write} WHERE ctid = ANY(ARRAY(SELECT place FROM batch)) RETURNING id)
                {follow_ups}
                SELECT (SELECT count(*) FROM gone), max(moment) FROM batch
            """
            [(count, reached)] = sql.fetch(self.db.connection, sql.Statement(query, params))
        return count, reached


@dataclass(frozen=True)
class _ReferredEmails(Cleanup):
    """Other apps have foreign keys to these, so Django's own delete does what they ask for."""

    protected: list[UUID] = field(default_factory=list)

    def _one_batch(self, rest: QuerySet[Any], size: int) -> tuple[int, datetime | None]:
        db = self.db
        with db.atomic():
            batch = rest.exclude(pk__in=self.protected).values_list("pk", self.order)
            if not (found := db.run(lambda: list(batch[: min(size, _PER_DELETE)]))):
                return 0, None
            ids = [pk for pk, _ in found]
            gone = ids if self._delete(ids) else [pk for pk in ids if self._delete([pk])]
            self.protected.extend(set(ids) - set(gone))
            for model in _OF_AN_EMAIL:
                db.rows(model).filter(email_id__in=gone).delete()
            db.rows(Email).filter(original_id__in=gone).update(original_id=None)
        return len(gone), found[-1][1]

    def _delete(self, ids: list[UUID]) -> bool:
        """False if a row that would go with them is protected in its turn."""
        try:
            self.db.rows(Email).filter(pk__in=ids).defer("content").delete()
        except (ProtectedError, RestrictedError):
            return False
        return True


def erase_unused_parts() -> None:
    """Large bodies and files, once no email or kept response has them."""
    db = Database()
    email = db.rows(Email).filter(pk=OuterRef("owner"), content__isnull=False)
    key = db.rows(IdempotencyKey).filter(pk=OuterRef("owner"))
    ownerless = db.rows(PartUse).filter(~Exists(email), ~Exists(key)).values_list("pk", flat=True)
    while ids := db.read(lambda: list(ownerless[:_PER_DELETE])):
        db.run(db.rows(PartUse).filter(pk__in=ids).delete)
    unused = db.rows(Part).filter(~Exists(db.rows(PartUse).filter(part=OuterRef("pk"))))

    def erase(pk: UUID) -> None:
        with db.atomic():
            db.run(lambda: parts.erase_unused(db, [pk]))

    for pk in db.read(lambda: list(unused.values_list("pk", flat=True))):
        db.run(partial(erase, pk))


def delete_expired_suppressions() -> None:
    db = Database()
    db.run(db.rows(Suppression).filter(suppression.expired()).delete)


def cleanups(batch_size: int = BATCH_SIZE) -> list[Cleanup]:
    """What has expired by now. Keys come first, so that none is left without its email."""
    db = Database()
    now, long_ago = clock.now(), clock.after(-config().keep_history)
    keys = db.rows(IdempotencyKey)
    expired = Q(expires_at__lte=now)
    at_rest = db.rows(Email).filter(due_at=None).exclude(status=Status.HELD)
    history = (
        at_rest.filter(created_at__lt=long_ago, finished_at__lt=long_ago)
        .exclude(status=Status.UNKNOWN)  # It waits for a person's decision.
        .filter(~Exists(keys.filter(email=OuterRef("pk"), outcome=None).exclude(expired)))
    )
    relations = foreign_relations()
    for relation in relations:
        if _forbids_deleting(relation):
            history = history.filter(~refers_to(relation))
    return [
        Cleanup(
            db,
            "Expired keys",
            keys.filter(expired),
            "expires_at",
            batch_size,
            f"DELETE FROM {IdempotencyKey._meta.db_table}",
        ),
        Cleanup(
            db,
            "Expired content",
            at_rest.filter(content_expires_at__lte=now),
            "content_expires_at",
            max(batch_size // 10, 1),  # Each may free megabytes.
            f"UPDATE {_EMAILS} SET content = NULL, content_expires_at = NULL",
        ),
        (_ReferredEmails if relations else Cleanup)(
            db,
            "Old emails",
            history,
            "created_at",
            batch_size,
            f"DELETE FROM {_EMAILS}",
            follow_ups=[
                *(f"DELETE FROM {model._meta.db_table} WHERE email_id" for model in _OF_AN_EMAIL),
                f"UPDATE {_EMAILS} SET original_id = NULL WHERE original_id",
            ],
        ),
    ]


def _forbids_deleting(relation: Any) -> bool:
    left_to_the_database = relation.on_delete is DO_NOTHING and relation.field.db_constraint
    return left_to_the_database or relation.on_delete in (PROTECT, RESTRICT)
