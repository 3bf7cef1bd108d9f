"""Take one person's address out of every table. No key is freed."""

from collections import defaultdict
from typing import Any

from django_idemmail import purge
from django_idemmail.database import Database
from django_idemmail.erase.emails import Emails
from django_idemmail.erase.tables import other_tables
from django_idemmail.message.mentions import Mentions


def held(mentions: Mentions) -> dict[str, list[dict[str, Any]]]:
    """The rows that have the address, by model."""
    db, found = Database(), defaultdict(list)
    for table in (Emails(db, mentions), *other_tables(db, mentions)):
        for row in table.rows_with_address():
            found[row._meta.label].append(table.describe(row))
    return dict(found)


def erase(mentions: Mentions) -> tuple[dict[str, int], list[str]]:
    """Count the rows by model, and say what has to wait. Stopping midway does no harm."""
    db, counts = Database(), {}
    emails = Emails(db, mentions)
    for table in (emails, *other_tables(db, mentions)):
        if count := table.erase_all():
            counts[table.model._meta.label] = count
    purge.erase_unused_parts()
    return counts, list(emails.left.values())
