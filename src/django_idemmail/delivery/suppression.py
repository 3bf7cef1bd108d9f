"""Suppressed addresses get no mail, at no cost in round trips.

The write at the point of no return makes sure of it. So that a service seldom hears of such an
address first, a query that each run makes anyway looks ahead.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice

from django.db import Error
from django.db.models import Exists, OuterRef, QuerySet

from django_idemmail import clock
from django_idemmail.database import Database, sql
from django_idemmail.delivery import left_out
from django_idemmail.exceptions import RecipientBlocked
from django_idemmail.message.addresses import mailbox
from django_idemmail.models import Delivery, Email, FurtherRecipient, Report, Suppression
from django_idemmail.models.email import search_form
from django_idemmail.models.suppression import ALL_MAIL, expired, scope_of
from django_idemmail.transports.attempt import Envelope

_TYPES = {Delivery.BOUNCED.value: "bounce", Delivery.COMPLAINED.value: "complaint"}
_ENTRIES = Suppression._meta.db_table
_IN_FORCE = f"FROM {_ENTRIES} WHERE (keep_until IS NULL OR keep_until > %s)"
MOST_AT_ONCE = 500
SUPPRESSED = "This address is suppressed."


def query(db: Database, mailboxes: Sequence[str], workspace_id: int | None) -> sql.Statement:
    """Finds a row if any of them is suppressed."""
    where = _where(db, list(map(search_form, mailboxes)))
    scopes = [ALL_MAIL, scope_of(workspace_id)]
    return sql.Statement(f"SELECT 1 {where.sql} AND scope IN (%s, %s)", [*where.params, *scopes])


def any_listed(mailboxes: Sequence[str]) -> sql.Statement | None:
    """Finds a row if any of them has an entry, whether or not that applies."""
    if not mailboxes:
        return None
    select = f"SELECT 1 FROM {_ENTRIES} WHERE address IN ({sql.marks(len(mailboxes))})"
    return sql.Statement(select, list(map(search_form, mailboxes)))


def _where(db: Database, addresses: Sequence[str]) -> sql.Statement:
    now = sql.adapt(db.connection, Suppression, "keep_until", clock.now())
    among = sql.marks(len(addresses)) or "NULL"
    return sql.Statement(f"{_IN_FORCE} AND address IN ({among})", [now, *addresses])


class Known:
    """The entries that one run has seen."""

    def __init__(self) -> None:
        self._reasons: dict[str, dict[str, str]] = {}
        """For each address that was looked up, by scope."""

    def note_none(self, mailboxes: Sequence[str]) -> None:
        self._reasons |= {search_form(one): {} for one in mailboxes}

    def look_up(self, db: Database, mailboxes: Sequence[str], *, only_new: bool = False) -> None:
        if not (only_new and self._reasons.keys() >= set(map(search_form, mailboxes))):
            with suppress(Error):
                self._read(db, mailboxes)

    def read_with(self, db: Database, emails: QuerySet[Email]) -> list[Email]:
        """Read the emails, and learn from the same query which need a closer look."""
        entries, further = db.rows(Suppression), db.rows(FurtherRecipient)
        others = further.filter(Exists(entries.filter(address=OuterRef("address"))))
        listed = Exists(entries.filter(address=OuterRef("recipient"))) | Exists(
            others.filter(email=OuterRef("pk"))
        )
        found = list(emails.annotate(listed=listed))
        self._reasons.clear()
        if flagged := [email for email in found if email.listed]:
            self._read(db, list(islice(mailboxes_of(flagged), MOST_AT_ONCE)))
        return list(found)

    def among(self, mailboxes: Iterable[str], workspace_id: int | None) -> dict[str, str]:
        """The reason for each that is suppressed."""
        scopes = (scope_of(workspace_id), ALL_MAIL)
        known = {one: self._reasons.get(search_form(one), {}) for one in mailboxes}
        return {one: why[scope] for one, why in known.items() for scope in scopes if scope in why}

    def _read(self, db: Database, mailboxes: Sequence[str]) -> None:
        reasons: dict[str, dict[str, str]] = {search_form(one): {} for one in mailboxes}
        where = _where(db, list(reasons))
        select = sql.Statement(f"SELECT address, scope, reason {where.sql}", where.params)
        found = db.read_even_if_stale(lambda: sql.fetch(db.connection, select))
        for address, scope, reason in found:
            if address in reasons:
                reasons[address][scope] = reason
        self._reasons |= reasons


def mailboxes_of(emails: Iterable[Email]) -> Iterator[str]:
    for address in (one for email in emails for role in email.addresses.values() for one in role):
        with suppress(ValueError):  # Its own email will be refused for it.
            yield mailbox(address)


def leave_out(
    email: Email, envelope: Envelope, reasons: dict[str, str], *, same_request: bool
) -> None:
    """Raises `RecipientBlocked` if the email cannot go to the others either."""
    names = ", ".join(reasons)
    if same_request and email.doubted_at:  # The service would take another for a new email.
        raise RecipientBlocked(f"The email was not tried again: {names} is suppressed.")
    replies = {one: ["", f"{SUPPRESSED} {why}".strip()] for one, why in reasons.items()}
    if not left_out.leave_out(email, envelope, replies):
        email.refused = (email.refused or {}) | replies
        raise RecipientBlocked(f"The email was not sent: {names} is suppressed.")


def leave_out_as_before(email: Email, envelope: Envelope) -> None:
    """Once the email has left, or may have, a retry goes to nobody new. Until then, it may."""
    refused = email.refused or {}
    if not (before := {one: reply for one, reply in refused.items() if is_suppressed(reply)}):
        return
    if email.doubted_at or email.sent_at:
        if not left_out.leave_out(email, envelope, before):
            raise RecipientBlocked("The email was not tried again: the address is suppressed.")
    else:
        email.refused = {one: reply for one, reply in refused.items() if one not in before} or None


def is_suppressed(reply: Sequence[object]) -> bool:
    return left_out.is_ours(reply) and str(reply[1]).startswith(SUPPRESSED)


def add_reported(db: Database, found: Sequence[tuple[Email, Report]]) -> None:
    """Each for the mail of its own workspace only. An entry that is in force stays as it is."""
    if not found:
        return
    entries = {
        (report.recipient, scope_of(email.workspace_id)): Suppression(
            address=report.recipient,
            workspace_id=email.workspace_id,
            scope=scope_of(email.workspace_id),
            type=_TYPES[report.outcome],
            reason=report.reason,
        )
        for email, report in found
    }
    rows = db.rows(Suppression)
    rows.filter(expired(), address__in=[address for address, _ in entries]).delete()
    rows.bulk_create([entries[name] for name in sorted(entries)], ignore_conflicts=True)
