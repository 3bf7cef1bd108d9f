"""A shop's last month of email, written by SQL, for us and for django-post-office.

Email number n (0 is the oldest) has the subject "Your order n", goes to
"customer{n % 200000}@example.com" and, if n % 4 == 0, has the explicit key "order-n".
"""

import time
from contextlib import contextmanager

from django.core.management.color import no_style
from django.db import connection, transaction

from benchmarks.harness.messages import HTML, TEXT, receipt
from django_idemmail import FOREVER
from django_idemmail.clock import DAY
from django_idemmail.message.capture import capture
from django_idemmail.models import Email, Event, FurtherRecipient, IdempotencyKey, Suppression, Tag

CUSTOMERS = 200_000
_FAILED, _UNKNOWN, _COPIED, _REPEATED = "n % 97 = 1", "n % 9973 = 2", "n % 19 = 3", "n % 31 = 4"


class _Series:
    """SQL for rows numbered n, spread evenly over the `days` that ended `days_ago`."""

    def __init__(self, count, days, days_ago):
        self.step = days * DAY / count
        self.start = time.time() - (days + days_ago) * DAY
        self.numbers = _by_vendor(
            postgresql=f"generate_series(0::bigint, {count - 1}) n",
            mysql=f"(SELECT seq AS n FROM seq_0_to_{count - 1}) numbers",
            sqlite="(WITH RECURSIVE numbers(n) AS (SELECT 0 UNION ALL "
            f"SELECT n + 1 FROM numbers LIMIT {count}) SELECT n FROM numbers)",
        )

    def newer_than(self, days):
        return f"n > {int((time.time() - days * DAY - self.start) / self.step)}"

    def at(self, later=0):
        seconds = f"({self.start + later} + n * {self.step})"
        return _by_vendor(
            postgresql=f"to_timestamp({seconds}::float)",
            mysql=f"TIMESTAMP '1970-01-01 00:00:00' + INTERVAL {seconds} SECOND",
            sqlite=f"strftime('%Y-%m-%d %H:%M:%f', {seconds}, 'unixepoch')",
        )

    def email_id(self):
        """Ordered by time, as real ids are."""
        millis = f"({int(self.start * 1000)} + n * {max(int(self.step * 1000), 1)})"
        prefix = _by_vendor(
            postgresql=f"lpad(to_hex({millis}), 12, '0')",
            mysql=f"lpad(lower(hex({millis})), 12, '0')",
            sqlite=f"printf('%012x', {millis})",
        )
        return _uuid(prefix, "'70008'", f"substr({self.hash()}, 1, 15)")

    def digest(self):
        return _uuid(f"substr({self.hash()}, 1, 12)", "'50008'", f"substr({self.hash()}, 18)")

    def hash(self):
        return "md5({})".format(_join(f"'{self.start}-'", "n"))

    def insert(self, model, where="1 = 1", beside="", **given):
        """Columns that are not given are NULL or have their default."""
        values = {}
        for field in model._meta.concrete_fields:
            if field.attname in given:
                values[field.column] = given[field.attname]
            elif not field.null and not field.auto_created:
                values[field.column] = repr(field.get_default())
        columns = ", ".join(map(connection.ops.quote_name, values))
        with _indexed_afterwards(model), transaction.atomic():
            _execute(
                f"INSERT INTO {model._meta.db_table} ({columns}) SELECT "
                f"{', '.join(values.values())} FROM {self.numbers} {beside} WHERE {where}"
            )


def fill_ours(count=1_000_000, *, days=30, days_ago=0, all_keys=False, labels=False):
    """About 1% failed and 0.01% unknown. Keys are there for the last day, or else for all.

    With `labels`, each is about workspace n % 200000, and the oldest 2% are a newsletter: of low
    priority, and tagged "sale". The rest are tagged "receipt", and the very oldest "launch".
    """
    series = _Series(count, days, days_ago)
    explicit, troubled = "n % 4 = 0", f"({_FAILED} OR {_UNKNOWN})"
    kind = _when(explicit, "'explicit'", "'metadata'")
    label = _when(explicit, _join("'order-'", "n"), _join("'order='", "n"))
    copy_to = _join("'accounts'", "n % 1000", "'@example.org'")
    cc = _when(_COPIED, _join("""'"], "cc": ["'""", copy_to), "''")
    addresses = _join("""'{"to": ["'""", _customer(), cc, """'"]}'""")
    content = capture(receipt()).dumps()
    blob = _by_vendor(postgresql=f"'\\x{content.hex()}'::bytea", other=f"x'{content.hex()}'")
    kept = f"({_UNKNOWN} OR {_FAILED} AND {series.newer_than(7)})"
    newsletter = f"n < {count // 50}"
    labelled = {
        "about": _join("'django_idemmail.workspace:'", f"n % {CUSTOMERS}"),
        "priority": _when(newsletter, "'low'", "'normal'"),
    }
    series.insert(
        Email,
        **(labelled if labels else {}),
        id=series.email_id(),
        source="'backend'",
        status=_when(_UNKNOWN, "'unknown'", _when(_FAILED, "'failed'", "'sent'")),
        subject=_join("'Your order '", "n"),
        from_email="'shop@example.com'",
        addresses=_by_vendor(postgresql=f"{addresses}::jsonb", other=addresses),
        recipient=_customer(),
        message_id=_message_id(series),
        content=_when(kept, blob),
        size=str(len(content)),
        content_expires_at=_when(kept, _when(_UNKNOWN, series.at(30 * DAY), series.at(7 * DAY))),
        key_digest=series.digest(),
        key_kind=kind,
        key_label=label,
        envelope_hash=series.hash(),
        content_hash=series.hash(),
        repeats=_when(_REPEATED, "1", "0"),
        repeated_at=_when(_REPEATED, series.at(1)),
        token=series.digest(),
        service="'smtp'",
        provider_id=_when(troubled, "''", f"substr({series.hash()}, 1, 16)"),
        attempts="1",
        created_at=series.at(),
        doubted_at=_when(_UNKNOWN, series.at(0.1)),
        sent_at=_when(f"NOT {troubled}", series.at(0.1)),
        finished_at=series.at(0.1),
    )
    series.insert(FurtherRecipient, _COPIED, email_id=series.email_id(), address=copy_to)
    if labels:
        tag = _when("n = 0", "'launch'", _when(newsletter, "'sale'", "'receipt'"))
        series.insert(Tag, email_id=series.email_id(), name=tag)
    series.insert(
        Event,
        troubled,
        email_id=series.email_id(),
        at=series.at(0.1),
        kind=_when(_UNKNOWN, "'ambiguous'", "'rejected'"),
        service="'smtp'",
        detail=_when(_UNKNOWN, "'Connection unexpectedly closed'", "'550 No such user'"),
    )
    series.insert(
        IdempotencyKey,
        "1 = 1" if all_keys else f"NOT {_FAILED} AND {series.newer_than(days_ago + 1)}",
        id=series.digest(),
        kind=kind,
        label=label,
        token=series.digest(),
        email_id=series.email_id(),
        created_at=series.at(),
        expires_at=series.at(DAY),
    )


def fill_lasting_keys(count):
    """Keys that never expire, whose emails have long been purged."""
    series = _Series(count, 3000, 31)
    series.insert(
        IdempotencyKey,
        id=series.digest(),
        kind="'explicit'",
        label=_join("'welcome:'", "n"),
        token=series.digest(),
        email_id=series.email_id(),
        outcome="'sent'",
        envelope_hash=series.hash(),
        created_at=series.at(),
        expires_at=series.at(FOREVER.total_seconds()),
    )


def fill_suppressions(count):
    """Addresses such as "gone{n}@example.net", which no email of the history has."""
    series = _Series(count, 300, 0)
    series.insert(
        Suppression,
        id=series.email_id(),
        address=_join("'gone'", "n", "'@example.net'"),
        type="'bounce'",
        reason="'550 5.1.1 No such user'",
        created_at=series.at(),
        updated_at=series.at(),
    )


def fill_post_office(count=1_000_000, *, days=30, days_ago=0):
    """The same emails as it keeps them by default: with their bodies, and a log entry each."""
    from post_office import models

    series = _Series(count, days, days_ago)
    # Copying the bodies from a stored row spares the database compressing them each time.
    pattern = models.Email.objects.create(
        from_email="a@example.com", message=TEXT, html_message=HTML
    )
    number = f"n + {pattern.pk + 1}"
    status = _when(f"{_FAILED} OR {_UNKNOWN}", models.STATUS.failed, models.STATUS.sent)
    series.insert(
        models.Email,
        f"pattern.id = {pattern.pk}",
        f"CROSS JOIN {models.Email._meta.db_table} pattern",
        id=number,
        from_email="'shop@example.com'",
        to=_customer(),
        cc=_when(_COPIED, _join("'accounts'", "n % 1000", "'@example.org'"), "''"),
        bcc="''",
        subject=_join("'Your order '", "n"),
        message="pattern.message",
        html_message="pattern.html_message",
        status=status,
        priority=str(models.PRIORITY.medium),
        created=series.at(),
        last_updated=series.at(0.1),
        message_id=_message_id(series),
    )
    series.insert(models.Log, email_id=number, date=series.at(0.1), status=status)
    pattern.delete()
    for statement in connection.ops.sequence_reset_sql(no_style(), [models.Email]):
        _execute(statement)


@contextmanager
def _indexed_afterwards(model):
    """Builds indexes in one go, which is quicker, and leaves the table as autovacuum would."""
    table = model._meta.db_table
    if connection.vendor != "postgresql":
        yield
        _execute(_by_vendor(mysql=f"ANALYZE TABLE {table}", sqlite="SELECT 1"))
        return
    with connection.cursor() as cursor:
        cursor.execute(
            "SELECT indexrelid::regclass::text, pg_get_indexdef(indexrelid) FROM pg_index "
            "WHERE indrelid = %s::regclass AND NOT indisunique",
            [table],
        )
        indexes = cursor.fetchall()
    for name, _ in indexes:
        _execute(f"DROP INDEX {name}")
    yield
    for _, definition in indexes:
        _execute(definition)
    _execute(f"VACUUM ANALYZE {table}")


def _execute(sql):
    with connection.cursor() as cursor:
        cursor.execute(sql)


def _by_vendor(other=None, **sql):
    return sql.get(connection.vendor, other)


def _join(*parts):
    return _by_vendor(sqlite=f"(({') || ('.join(parts)}))", other=f"concat({', '.join(parts)})")


def _uuid(*parts):
    return _by_vendor(postgresql=f"{_join(*parts)}::uuid", other=_join(*parts))


def _when(condition, then, otherwise="NULL"):
    return f"CASE WHEN {condition} THEN {then} ELSE {otherwise} END"


def _customer():
    return _join("'customer'", f"n % {CUSTOMERS}", "'@example.com'")


def _message_id(series):
    return _join("'<'", "n + 179000000000", "'.'", series.hash(), "'@shop.example.com>'")
