"""PostgreSQL's index of the whole words in finished mail. A migration builds it.

Each word costs a send some time, so recipients, which have their own indexes, are left out.
"""

import re

from django.db.models import BooleanField, Q
from django.db.models.expressions import RawSQL

from django_idemmail.database import Database

# The parser would keep an address, a path or "order-7" in one piece, so those signs become spaces.
_SIGNS = "-+./:@<>&~"
# The index is used only while this is the very expression that the migration has.
_HAS_WORD = f"""
    to_tsvector('simple', translate(
        left(subject || ' ' || key_label || ' ' || coalesce(meta::text, ''), 8000),
        '{_SIGNS}', '{" " * len(_SIGNS)}'
    )) @@ plainto_tsquery('simple', %s)
"""


def exists() -> bool:
    return Database().connection.vendor == "postgresql"


def has_all(words: list[str]) -> Q:
    pieces = dict.fromkeys(re.split(rf"[\s_{re.escape(_SIGNS)}]", " ".join(words)))
    # A condition for each: within one query, PostgreSQL may read all entries of a common word.
    each = [RawSQL(_HAS_WORD, [one], BooleanField()) for one in pieces if re.search(r"\w", one)]
    return Q(*each, finished_at__isnull=False) if each else Q(pk__in=[])
