"""One search box. Every term counts, and the result says where it did not look."""

import json
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any
from uuid import UUID

from django.db.models import Exists, OuterRef, Q, QuerySet, Subquery
from django.db.models.lookups import IsNull
from django.utils.translation import gettext as _

from django_idemmail import clock
from django_idemmail.admin import cells, word_index
from django_idemmail.admin.paging import up_to_the_latest
from django_idemmail.admin.terms import Term, ids_in
from django_idemmail.conf import config
from django_idemmail.database import Database
from django_idemmail.keys.derive import Key
from django_idemmail.message.addresses import mailbox
from django_idemmail.models import Email, FurtherRecipient, IdempotencyKey, Status, Tag, Workspace
from django_idemmail.models.email import ANY_PRIORITY, search_form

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
_UNFINISHED = Q(ANY_PRIORITY, due_at__isnull=False) | Q(status=Status.HELD)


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
    """It reads the whole table."""
    match = Q(*(holding(word, columns) for word in term.words))
    match &= Q(*(holding(address, columns) for address in term.addresses), _connector=Q.OR)
    if rows.model._meta.pk.get_internal_type() == "UUIDField":
        match |= Q(pk__in=ids_in(*term.words))
    return Found(_any_of(rows, match), term)


def _any_of(rows: QuerySet[Any], *matches: Q) -> QuerySet[Any]:
    """The rows that any of the matches finds.

    Each is run alone, so that it can use its index, and once: counting and sorting could each
    read the whole table.
    """
    found = Q(pk__in=[])
    for match in matches:
        few = list(rows.filter(match).order_by().values_list("pk", flat=True)[: _FEW + 1])
        found |= Q(pk__in=few) if len(few) <= _FEW else match
    return rows.filter(found)


def tagged(names: Collection[str]) -> Q:
    tags = Database().rows(Tag).filter(name__in=names)
    created_at = Subquery(Email.objects.filter(pk=OuterRef("email_id")).values("created_at"))
    return Q(pk__in=tags.values("email_id")) & up_to_the_latest(tags, created_at)


def short_lived() -> Q:
    """Keys whose life the settings give, as that of every request's is. An index finds them."""
    return Q(expires_at__lte=clock.after(max(config().key_ttl, config().lock_timeout)))


def find_keys(keys: QuerySet[Any], term: Term) -> Found:
    ids = ids_in(*term.words)
    exact = keys.filter(Q(pk__in=ids + _digests(term.spellings)) | Q(email__in=ids))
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
        requests = Database().rows(IdempotencyKey).filter(short_lived(), email=None)
        found.request_key = requests.filter(label__in=term.spellings).exists()
    return found


def _never_searched() -> str:
    text = _("Bodies and senders are never searched. Mail from before %(time)s may be purged.")
    return text % {"time": cells.local_time(clock.after(-config().keep_history))}


def _digests(keys: Iterable[str]) -> list[UUID]:
    workspaces = [None, *Database().rows(Workspace).values_list("pk", flat=True)]
    return [Key.explicit(key, pk).digest for key in keys for pk in workspaces]


class _EmailSearch:
    def __init__(self, emails: QuerySet[Email], term: Term) -> None:
        self.emails, self.term = emails, term

    def run(self) -> Found:
        term = self.term
        if term.only_text:
            addresses = (holding(address, TEXT_COLUMNS) for address in term.addresses)
            match = self._every_word(in_all_mail=True) & Q(*addresses, _connector=Q.OR)
            return Found(self._rows(match), term)
        if term.addresses:
            return self._by_address()
        if (rows := self._rows(self._exactly())).exists():
            limit = _("Only this exact key or id was looked up.")
            return Found(rows, term, [limit], unread_text=True)
        return self._by_text()

    def _exactly(self) -> Q:
        spellings, words = self.term.spellings, self.term.words
        message_ids = spellings | {f"<{one}>" for one in spellings}
        match = Q(key_digest__in=_digests(spellings)) | Q(message_id__in=message_ids)
        match |= Q(provider_id__in=spellings) & ~Q(provider_id="")  # As in its index.
        match |= Q(about__in=spellings)
        if not self.term.addresses and len(ids_in(*words)) == len(words):
            match |= _with_id(*words)
        return match

    def _by_address(self) -> Found:
        addresses = self.term.addresses
        to_them = _to(addresses) | Q(message_id__in=[f"<{one}>" for one in addresses])
        found = Found(self._rows(self._exactly(), to_them & self._every_word()), self.term)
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
            return Found(self._rows(self._every_word(in_all_mail=True)), term)
        with_tag, every_word = tagged(term.spellings), self._every_word()
        if emails.filter(with_tag).order_by()[_FEW:].exists():  # Too many to join with others.
            limit = _("Only this exact tag was looked up.")
            return Found(emails.filter(with_tag), term, [limit], unread_text=True)
        rows = self._rows(Q(created_at__gt=horizon[0]) & every_word, with_tag)
        limit = _("Mail from before %(time)s was not searched for this text.")
        # Words that fill many pages with recent mail would bring most of the history.
        if word_index.exists() and not rows[_FEW:].exists():
            older = (_UNFINISHED, word_index.has_all(term.words))
            rows = self._rows(
                Q(pk__in=list(rows.values_list("pk", flat=True))),
                *(place & every_word for place in older),
            )
            limit = _(
                "Mail from before %(time)s was searched only for whole words in its subject, "
                "key and metadata."
            )
        return Found(rows, term, [limit % {"time": cells.local_time(horizon[0])}], unread_text=True)

    def _every_word(self, *, in_all_mail: bool = False) -> Q:
        # Longest first: it is likely the rarest, and the others are then seldom tried.
        words = sorted(self.term.words, key=lambda word: (word.isalpha(), -len(word)))
        return Q(*(_in_text(word, in_all_mail) | _with_id(word) for word in words))

    def _rows(self, *matches: Q) -> QuerySet[Email]:
        return _any_of(self.emails, *matches)


def _in_text(word: str, in_all_mail: bool) -> Q:
    tags = Tag.objects.filter(holding(word, ["name"]), email=OuterRef("pk"))
    # For EXISTS, PostgreSQL reads every tag once. That pays only if every email is read too.
    in_tags = Exists(tags) if in_all_mail else IsNull(Subquery(tags.values("pk")[:1]), False)
    return holding(word, TEXT_COLUMNS) | Q(in_tags)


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
