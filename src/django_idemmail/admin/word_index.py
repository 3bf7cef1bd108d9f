"""PostgreSQL's index of the whole words in finished mail. A migration builds it."""

from django.db.models import BooleanField, Q
from django.db.models.expressions import RawSQL

from django_idemmail.database import Database

# The parser would keep an address, a path or "order-7" in one piece, so those signs become spaces.
_SPLIT = "translate({}, '-+./:@<>&~', '          ')"
# The index is used only while this is, letter for letter, what the migration has.
_TEXT = (
    "left(subject || ' ' || key_label || ' ' || provider_id || ' ' || "
    "coalesce(meta::text, '') || ' ' || addresses::text, 8000)"
)
_MATCH = (
    f"to_tsvector('simple', {_SPLIT.format(_TEXT)}) @@ "
    f"plainto_tsquery('simple', {_SPLIT.format('%s')})"
)


def exists() -> bool:
    return Database().connection.vendor == "postgresql"


def has_all(words: list[str]) -> Q:
    return Q(RawSQL(_MATCH, [" ".join(words)], BooleanField()), finished_at__isnull=False)
