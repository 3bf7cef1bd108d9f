"""Remove what has had its time, in short batches that never wait for a row that is in use."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import Any

from django.db.models import Exists, F, Field, OuterRef, Q, QuerySet
from django.db.models.expressions import RawSQL

from django_idemmail import clock
from django_idemmail.conf import config
from django_idemmail.database import Database, Statement
from django_idemmail.database.statements import placeholders
from django_idemmail.models import Email, Event, FurtherRecipient, IdempotencyKey, Status

BATCH_SIZE = 5000
_EMAILS = Email._meta.db_table


@dataclass(frozen=True)
class Chore:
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
        """Do it, yielding the number of rows in each batch. Stopping midway does no harm."""
        connection = self.db.connection
        one_batch = self._in_the_server if connection.vendor == "postgresql" else self._by_id
        size = min(self.batch_size, connection.features.max_query_params or self.batch_size)
        skip_locked = connection.features.has_select_for_update_skip_locked
        rest = rows = self.rows.select_for_update(skip_locked=skip_locked).order_by(self.order)
        while True:
            started = time.monotonic()
            count, reached = self.db.guarded(partial(one_batch, rest[:size]))
            if reached is None and rest is rows:
                return
            if reached is None:  # One more look from the start, for any row that was passed over.
                rest = rows
                continue
            if connection.vendor == "sqlite":  # Other writers do not queue, but poll for a gap.
                time.sleep(time.monotonic() - started)
            yield count
            rest = rows.filter(**{f"{self.order}__gte": reached})

    def _by_id(self, batch: QuerySet[Any]) -> tuple[int, datetime | None]:
        db = self.db
        with db.atomic():
            # Inside a transaction, guarded() takes SQLite's write lock before it reads.
            found = db.guarded(lambda: list(batch.values_list("pk", self.order)))
            if not found:
                return 0, None
            ids = [db.adapt(batch.model, "id", pk) for pk, _ in found]
            for sql in (f"{self.write} WHERE id", *self.follow_ups):
                db.execute(Statement(f"{sql} IN ({placeholders(len(ids))})", ids))
        return len(found), found[-1][1]

    def _in_the_server(self, batch: QuerySet[Any]) -> tuple[int, datetime | None]:
        # A row's physical address saves looking it up again by its id.
        places = batch.values(place=RawSQL("ctid", [], Field()), moment=F(self.order))
        follow_ups = "".join(
            f", then_{number} AS ({sql} = ANY(ARRAY(SELECT id FROM gone)))"
            for number, sql in enumerate(self.follow_ups)
        )
        with self.db.atomic():
            select, params = places.query.get_compiler(self.db.alias).as_sql()
            sql = f"""
                WITH batch AS ({select}),
                gone AS ({self.write} WHERE ctid = ANY(ARRAY(SELECT place FROM batch)) RETURNING id)
                {follow_ups}
                SELECT (SELECT count(*) FROM gone), max(moment) FROM batch
            """
            [(count, reached)] = self.db.fetch(Statement(sql, params))
        return count, reached


def chores(batch_size: int = BATCH_SIZE) -> list[Chore]:
    """What has expired by now. Keys come first, so that none is left without its email."""
    db = Database()
    now, long_ago = clock.now(), clock.after(-config().keep_history)
    keys = db.rows(IdempotencyKey)
    expired = Q(expires_at__lte=now)
    at_rest = db.rows(Email).filter(due_at=None).exclude(status=Status.HELD)
    history = (
        at_rest.filter(created_at__lt=long_ago, finished_at__lt=long_ago)
        .exclude(status=Status.UNKNOWN)  # It waits for a person's decision.
        .filter(~Exists(keys.filter(email=OuterRef("pk")).exclude(expired)))
    )
    return [
        Chore(
            db,
            "Expired keys",
            keys.filter(expired),
            "expires_at",
            batch_size,
            f"DELETE FROM {IdempotencyKey._meta.db_table}",
        ),
        Chore(
            db,
            "Expired content",
            at_rest.filter(content_expires_at__lte=now),
            "content_expires_at",
            max(batch_size // 10, 1),  # Each may free megabytes.
            f"UPDATE {_EMAILS} SET content = NULL, content_expires_at = NULL",
        ),
        Chore(
            db,
            "Old emails",
            history,
            "created_at",
            batch_size,
            f"DELETE FROM {_EMAILS}",
            follow_ups=[
                f"DELETE FROM {Event._meta.db_table} WHERE email_id",
                f"DELETE FROM {FurtherRecipient._meta.db_table} WHERE email_id",
                f"UPDATE {_EMAILS} SET original_id = NULL WHERE original_id",
            ],
        ),
    ]
