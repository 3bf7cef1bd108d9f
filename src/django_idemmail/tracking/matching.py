"""Which email an event is about."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any
from uuid import UUID

from django.db.models import Exists, OuterRef, Q

from django_idemmail.conf import config
from django_idemmail.database import Database
from django_idemmail.models import Email, FurtherProviderId, FurtherRecipient, Status
from django_idemmail.models.email import search_form
from django_idemmail.tracking.events import TrackingEvent

_TAKEN = (Status.SENDING, Status.SENT, Status.UNKNOWN)


def look_up(db: Database, events: Sequence[TrackingEvent]) -> list[UUID]:
    """Every email that they may be about, in one indexed query.

    One, so that an email is found either by its provider's id or as still waiting for it.
    """
    emails, queries = db.rows(Email).values_list("pk", flat=True), list[Any]()
    if ids := {event.email_id for event in events if event.email_id}:
        queries.append(emails.filter(pk__in=ids))
    if message_ids := {form for event in events for form in event.message_ids}:
        # A sender may give one Message-ID to a whole newsletter.
        queries.append(emails.filter(_to_any(db, events), message_id__in=message_ids))
    if provider_ids := {event.provider_id for event in events} - {""}:
        further = db.rows(FurtherProviderId).values_list("email_id", flat=True)
        for rows in (emails, further):  # The index has no empty ones.
            queries.append(rows.filter(provider_id__in=provider_ids).exclude(provider_id=""))
    if early := [event for event in events if event.provider_id and not event.email_id]:
        queries.append(emails.filter(_to_any(db, early), status=Status.SENDING))
    return list(set(queries[0].union(*queries[1:], all=True))) if queries else []


def _to_any(db: Database, events: Sequence[TrackingEvent]) -> Q:
    if not (named := _named(events)):
        return Q()
    further = db.rows(FurtherRecipient).filter(email=OuterRef("pk"), address__in=named)
    return Q(recipient__in=named) | Q(Exists(further))


def _named(events: Sequence[TrackingEvent]) -> set[str] | None:
    """The only recipients that matter to these events. None if any may."""
    named = {event.recipient for event in events}
    return None if "" in named or config().redirect_to else named


class Candidates:
    def __init__(
        self, db: Database, emails: Sequence[Email], events: Sequence[TrackingEvent]
    ) -> None:
        self._emails = [email for email in emails if email.attempts or email.status in _TAKEN]
        self.recipients = {email.pk: {email.recipient} for email in emails}
        further = db.rows(FurtherRecipient).filter(email__in=emails)
        if named := _named(events):  # An email may have thousands, with an event for each.
            further = further.filter(address__in=named)
        for pk, address in further.values_list("email_id", "address"):
            self.recipients[pk].add(address)
        if target := config().redirect_to:  # Reports are about the copy that really left.
            self.recipients = {email.pk: {search_form(target)} for email in emails}
        self._by_id = {email.pk: email for email in self._emails}
        self._by_provider_id, self._by_message_id = defaultdict(list), defaultdict(list)
        for email in self._emails:
            self._by_message_id[email.message_id].append(email)
            for provider_id in email.provider_id.split():
                self._by_provider_id[provider_id].append(email)

    def match(self, event: TrackingEvent) -> Email | None:
        """Senders choose headers, and so what comes back. What fits two workspaces fits none."""
        known = self._by_provider_id[event.provider_id]
        if event.email_id:
            email = self._by_id.get(event.email_id)
            borrowed = email and known and all(e.workspace_id != email.workspace_id for e in known)
            return None if borrowed else email
        # Neither id need be unique, so the recipient has to fit too.
        named = [email for form in event.message_ids for email in self._by_message_id[form]]
        found = self._addressed(known, event) or self._addressed(named, event)
        if len({email.workspace_id for email in found}) != 1:
            return None
        return max(found, key=lambda email: _likelihood(email, event))

    def awaiting_id(self, event: TrackingEvent) -> list[Email]:
        """Those whose service may be about to return the event's id."""
        if event.email_id or not event.provider_id:
            return []
        return self._addressed([e for e in self._emails if e.status == Status.SENDING], event)

    def _addressed(self, emails: list[Email], event: TrackingEvent) -> list[Email]:
        return [
            e for e in emails if not event.recipient or event.recipient in self.recipients[e.pk]
        ]


def _likelihood(email: Email, event: TrackingEvent) -> tuple[object, ...]:
    """The last one that may have left before the event."""
    in_time = event.at is None or email.created_at.timestamp() < event.at.timestamp() + 1
    return bool(email.status in _TAKEN or email.doubted_at), in_time, email.pk
