"""One search box. Addresses, keys and ids are looked up in indexes; only text needs a scan."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from uuid import UUID

from django.db.models import Q, QuerySet

from django_idemmail.accept.draft import search_form
from django_idemmail.database import Database
from django_idemmail.keys.derive import Key
from django_idemmail.message.addresses import mailbox
from django_idemmail.models import Email, FurtherRecipient, Workspace

LONGEST_TERM = 500
TEXT_PREFIX = "contains:"
# A single word may be a key, whose search must be quick, so it is sought as text only this far.
RECENT = 5000
_FEW = 1000

_INVISIBLE = re.compile("[\u200b\u200e\u200f\u202a-\u202e\u2060\ufeff]")
_QUOTES = "\"'`“”‘’"
_ADDRESS = re.compile(r"""[^\s<>,;:"“”()@]+@[^\s<>,;:"“”'’()@]+""")
_ID = re.compile(r"(?:em_|msg_|idemmail-)?([0-9a-f]{8}(?:-?[0-9a-f]{4}){3}-?[0-9a-f]{12})", re.I)
_WORD = re.compile(r'"([^"]+)"|(\S+)')


class Term:
    """What was typed or pasted, in each of the ways that it can be read."""

    def __init__(self, typed: str) -> None:
        text = _INVISIBLE.sub("", typed).strip()
        self.only_text = text.lower().startswith(TEXT_PREFIX)
        self.text = text[len(TEXT_PREFIX) :].strip() if self.only_text else text
        self.bare = self.text.strip(_QUOTES)
        self.addresses = [found.rstrip(".") for found in _ADDRESS.findall(self.bare)]
        match = _ID.fullmatch(self.bare)
        self.ids = [UUID(match[1])] if match else []
        self.words = [phrase or word for phrase, word in _WORD.findall(self.text)]

    def key_digests(self, db: Database) -> list[UUID]:
        workspaces = [None, *db.rows(Workspace).values_list("pk", flat=True)]
        texts = {self.text, self.bare}
        return self.ids + [Key.explicit(text, pk).digest for text in texts for pk in workspaces]

    def mailboxes(self) -> Iterator[str]:
        for address in [*self.addresses, self.text]:
            yield search_form(address)
            with suppress(ValueError):
                yield search_form(mailbox(address))

    def within(self, *columns: str) -> Q:
        """Every word is in one of the columns."""
        return Q(
            *(
                Q(*((f"{column}__icontains", word) for column in columns), _connector=Q.OR)
                for word in self.words
            )
        )


@dataclass(frozen=True)
class Found:
    rows: QuerySet[Any]
    unread_text: bool = False
    """A search of all the text might find more."""


def find_emails(emails: QuerySet[Email], term: Term) -> Found:
    in_text = term.within("subject", "recipient", "key_label") | Q(provider_id=term.text)
    if term.only_text:
        return Found(_narrow(emails, in_text)[0])
    db = Database()
    rows, any_found = _narrow(emails, _exactly(db, term))
    if term.addresses or term.ids:
        return Found(rows, unread_text=not any_found)
    if any_found:
        return Found(rows, unread_text=True)
    times = db.rows(Email).order_by("-created_at").values_list("created_at", flat=True)
    if len(term.text.split()) > 1 or not (horizon := list(times[RECENT : RECENT + 1])):
        return Found(_narrow(emails, in_text)[0])
    return Found(_narrow(emails, in_text & Q(created_at__gt=horizon[0]))[0], unread_text=True)


def _exactly(db: Database, term: Term) -> Q:
    message_ids = {term.bare, *(f"<{one}>" for one in [term.bare, *term.addresses])}
    match = Q(key_digest__in=term.key_digests(db)) | Q(message_id__in=message_ids)
    if not term.addresses:
        return match | Q(pk__in=term.ids)
    mailboxes = set(term.mailboxes())
    further = db.rows(FurtherRecipient).filter(address__in=mailboxes)
    ids = list(further.values_list("email_id", flat=True)[: _FEW + 1])
    # A subquery under OR makes databases read every row, so it is kept for very common addresses.
    others = Q(pk__in=ids if len(ids) <= _FEW else further.values("email_id"))
    return match | Q(recipient__in=mailboxes) | others


def _narrow(emails: QuerySet[Email], match: Q) -> tuple[QuerySet[Email], bool]:
    """Find the rows once, before they are counted and sorted: that could each walk the history."""
    ids = list(emails.filter(match).order_by().values_list("pk", flat=True)[: _FEW + 1])
    return emails.filter(Q(pk__in=ids) if len(ids) <= _FEW else match), bool(ids)


def find_keys(keys: QuerySet[Any], term: Term) -> Found:
    if term.only_text:
        return Found(keys.filter(term.within("label")))
    match = Q(pk__in=term.key_digests(Database())) | Q(email__in=term.ids)
    rows, any_found = _narrow(keys, match)
    return Found(rows, unread_text=not any_found)
