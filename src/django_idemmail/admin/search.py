"""One search box. Every term counts, and the result says where it did not look."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any
from uuid import UUID

from django.db.models import Exists, OuterRef, Q, QuerySet
from django.utils.translation import gettext as _

from django_idemmail import clock
from django_idemmail.admin import cells, word_index
from django_idemmail.admin.terms import Term, ids_in
from django_idemmail.conf import config
from django_idemmail.database import Database
from django_idemmail.keys.derive import Key
from django_idemmail.message.addresses import mailbox
from django_idemmail.models import Email, FurtherRecipient, IdempotencyKey, Status, Tag, Workspace
from django_idemmail.models.email import search_form

# The text of an email. A column may hold text or JSON.
TEXT_COLUMNS = (
    "subject",
    "recipient",
    "addresses",
    "key_label",
    "meta",
    "about",
    "provider_id",
)
# No index finds part of a word, so a quick search reads only this many emails for it.
RECENT = 5000
_FEW = 1000
_UNFINISHED = Q(due_at__isnull=False) | Q(status=Status.HELD)


@dataclass
class Found:
    rows: QuerySet[Any]
    term: Term
    limits: list[str] = field(default_factory=list)
    """Sentences on what was not searched."""
    unread_text: bool = False
    """A search of all the text might find more."""
    by_address: str = ""
    """A search without the other words, if only those kept it from finding mail."""
    request_key: bool = False
    """It is the key of a request to an `idempotent` view, which has no email."""


def holding(word: str, columns: Iterable[str]) -> Q:
    """The word is in one of the columns, in any letter case."""
    lookup, value = "icontains", word
    # SQLite knows the case only of ASCII, and stored JSON may have escapes for other characters.
    if json.dumps(word) != f'"{word}"':
        lookup, value = "regex", "(?i)" + "".join(map(_any_spelling, word))
    return Q(*((f"{column}__{lookup}", value) for column in columns), _connector=Q.OR)


def _any_spelling(character: str) -> str:
    cases = {character, character.lower(), character.upper()}
    spellings = cases | {json.dumps(case)[1:-1] for case in cases}
    return f"(?:{'|'.join(sorted(map(re.escape, spellings)))})"


def find_in(rows: QuerySet[Any], term: Term, columns: Sequence[str]) -> Found:
    """For the small tables, which are read whole."""
    match = Q(*(holding(word, columns) for word in term.words))
    match &= Q(*(holding(address, columns) for address in term.addresses), _connector=Q.OR)
    if rows.model._meta.pk.get_internal_type() == "UUIDField":
        match |= Q(pk__in=ids_in(*term.words))
    return Found(rows.filter(match), term)


def find_keys(keys: QuerySet[Any], term: Term) -> Found:
    ids = ids_in(*term.words)
    exact = keys.filter(Q(pk__in=ids + _Keys().digests(*term.spellings)) | Q(email__in=ids))
    if not term.only_text and exact.exists():
        return Found(exact, term, [_("Only this exact key was looked up.")], unread_text=True)
    found = find_in(keys, term, ["label"])
    if not found.rows.exists():
        found.limits.append(_("Keys that have expired and been purged are still on their emails."))
    return found


def find_emails(emails: QuerySet[Email], term: Term) -> Found:
    found = _EmailSearch(emails, term).run()
    if term.names:
        text = _("Taken for a name, and not searched: %(words)s.")
        found.limits.append(text % {"words": " ".join(term.names)})
    if not found.rows.exists():
        found.limits.append(_never_searched())
        requests = Database().rows(IdempotencyKey).filter(email=None)
        found.request_key = requests.filter(label__in=term.spellings).exists()
    return found


def _never_searched() -> str:
    text = _("Bodies and senders are never searched. Mail from before %(time)s may be purged.")
    return text % {"time": cells.local_time(clock.after(-config().keep_history))}


class _Keys:
    def __init__(self) -> None:
        self.workspaces = [None, *Database().rows(Workspace).values_list("pk", flat=True)]

    def digests(self, *texts: str) -> list[UUID]:
        return [Key.explicit(text, pk).digest for text in texts for pk in self.workspaces]


class _EmailSearch:
    def __init__(self, emails: QuerySet[Email], term: Term) -> None:
        self.emails, self.term, self.keys = emails, term, _Keys()
        # Longest first: it is likely the rarest, and the others are then seldom tried.
        words = sorted(term.words, key=lambda word: (word.isalpha(), -len(word)))
        self.every_word = Q(*(_in_text(word) | _with_id(word) for word in words))

    def run(self) -> Found:
        term = self.term
        if term.only_text:
            addresses = (holding(address, TEXT_COLUMNS) for address in term.addresses)
            return Found(self._rows(self.every_word & Q(*addresses, _connector=Q.OR)), term)
        if term.addresses:
            return self._by_address()
        if (rows := self._rows(self._exactly())).exists():
            limit = _("Only this exact key or id was looked up.")
            return Found(rows, term, [limit], unread_text=True)
        return self._by_text()

    def _exactly(self) -> Q:
        spellings, words = self.term.spellings, self.term.words
        message_ids = spellings | {f"<{one}>" for one in spellings}
        match = Q(key_digest__in=self.keys.digests(*spellings)) | Q(message_id__in=message_ids)
        match |= Q(provider_id__in=spellings) & ~Q(provider_id="")  # As in its index.
        match |= Q(about__in=spellings)
        if not self.term.addresses and len(ids_in(*words)) == len(words):
            match |= _with_id(*words)
        return match

    def _by_address(self) -> Found:
        addresses = self.term.addresses
        to_them = _to(addresses) | Q(message_id__in=[f"<{one}>" for one in addresses])
        found = Found(self._rows(self._exactly(), to_them & self.every_word), self.term)
        if found.rows.exists():
            return found
        if self.term.words and self.emails.filter(to_them).exists():
            found.by_address = ", ".join(addresses)
        else:
            found.limits.append(_("The address was looked up whole, as a recipient."))
            found.unread_text = True
        return found

    def _by_text(self) -> Found:
        term, emails = self.term, self.emails
        times = emails.order_by("-created_at").values_list("created_at", flat=True)
        horizon = list(times[RECENT : RECENT + 1])
        # One word may be a key, whose search must be quick. Several are worth the wait.
        if not horizon or (len(term.words) > 1 and not word_index.exists()):
            return Found(self._rows(self.every_word), term)
        tagged = Q(pk__in=Database().rows(Tag).filter(name__in=term.spellings).values("email_id"))
        rows = self._rows(Q(created_at__gt=horizon[0]) & self.every_word, tagged)
        limit = _("Mail from before %(time)s was not searched for this text.")
        # Words that fill many pages with recent mail would bring most of the history.
        if word_index.exists() and not rows[_FEW:].exists():
            older = (_UNFINISHED, word_index.has_all(term.words))
            rows = self._rows(
                Q(pk__in=list(rows.values_list("pk", flat=True))),
                *(place & self.every_word for place in older),
            )
            limit = _(
                "Mail from before %(time)s was searched only for whole words in its subject, "
                "key and metadata."
            )
        return Found(rows, term, [limit % {"time": cells.local_time(horizon[0])}], unread_text=True)

    def _rows(self, *matches: Q) -> QuerySet[Email]:
        """Those that any of the matches finds.

        Each is run alone, so that it can use its index, and once: counting and sorting could
        each walk the history.
        """
        found = Q(pk__in=[])
        for match in matches:
            ids = self.emails.filter(match).order_by().values_list("pk", flat=True)
            few = list(ids[: _FEW + 1])
            found |= Q(pk__in=few) if len(few) <= _FEW else match
        return self.emails.filter(found)


def _in_text(word: str) -> Q:
    tags = Tag.objects.filter(holding(word, ["name"]), email=OuterRef("pk"))
    return holding(word, TEXT_COLUMNS) | Q(Exists(tags))


def _with_id(*words: str) -> Q:
    ids = ids_in(*words)
    return Q(pk__in=ids) | Q(key_digest__in=ids)


def _to(addresses: list[str]) -> Q:
    mailboxes = set(_mailboxes(addresses))
    further = Database().rows(FurtherRecipient).filter(address__in=mailboxes)
    ids = list(further.values_list("email_id", flat=True)[: _FEW + 1])
    # A subquery under OR makes databases read every row, so it is kept for very common addresses.
    others = Q(pk__in=ids if len(ids) <= _FEW else further.values("email_id"))
    return Q(recipient__in=mailboxes) | others


def _mailboxes(addresses: list[str]) -> Iterator[str]:
    for address in addresses:
        yield search_form(address)
        with suppress(ValueError):
            yield search_form(mailbox(address))
