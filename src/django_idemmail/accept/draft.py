"""An email on its way in, from whichever door."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any
from uuid import uuid4

from django_idemmail import clock
from django_idemmail.accept import policy
from django_idemmail.conf import config
from django_idemmail.database import Database
from django_idemmail.delivery import block_list, claims, ledger
from django_idemmail.delivery.queue import envelope_for
from django_idemmail.delivery.services import Route
from django_idemmail.keys import store
from django_idemmail.keys.derive import Key
from django_idemmail.keys.fingerprint import fingerprint
from django_idemmail.keys.store import Holder
from django_idemmail.message.content import Content
from django_idemmail.models import Email, Event, FurtherRecipient, Status
from django_idemmail.models.email import INDEXED_TEXT_LENGTH
from django_idemmail.models.fields import storable


def search_form(mailbox: str) -> str:
    return storable(mailbox.lower()[:INDEXED_TEXT_LENGTH])


class Draft:
    def __init__(self, snapshot: Content, route: Route, **columns: Any) -> None:
        """Raises ValueError for a bad recipient. `columns` are further fields of the `Email`."""
        self.route = route
        self.prints = fingerprint(snapshot)
        self.keys: Sequence[Key] = ()
        lists = {"to": snapshot.to, "cc": snapshot.cc, "bcc": snapshot.bcc}
        self.email = Email(
            mailer=route.mailer,
            subject=storable(snapshot.subject or ""),
            from_email=storable(snapshot.from_email or ""),
            addresses={role: list(map(storable, given)) for role, given in lists.items() if given},
            envelope_hash=self.prints.envelope,
            content_hash=self.prints.content,
            token=uuid4(),
            **columns,
        )
        self.envelope = envelope_for(self.email, snapshot)
        self.email.recipient, *self._further = dict.fromkeys(
            map(search_form, self.envelope.recipients)
        )
        self._vetted = False

    @property
    def storable(self) -> bool:
        """Whether another process could send just what this one would."""
        snapshot = self.envelope.content
        if snapshot.sealed and not self.route.carries_mime:
            return False
        return snapshot.complete and not self.route.ad_hoc

    def set_keys(self, keys: Sequence[Key]) -> None:
        self.keys = keys
        if keys:
            email, key = self.email, keys[0]
            email.key_digest, email.key_kind, email.key_label = key.digest, key.kind, key.label

    def vet(self, *, rate_limited: bool = True) -> None:
        """Raise if the message is malformed or refused locally; else fix its content."""
        if self._vetted:
            return
        email, snapshot = self.email, self.envelope.content
        self.envelope.validate()
        email.message_id = storable(snapshot.message_id[:INDEXED_TEXT_LENGTH])
        if self.storable:
            email.content = snapshot.dumps()
            email.size = len(email.content)
        block_list.check(self.envelope.recipients)
        if rate_limited:
            policy.check_rate_limit()
        self._vetted = True

    def queue(self, when: datetime | None = None) -> None:
        """Make delivery our job, from now or from a later time."""
        email = self.email
        email.status = Status.SCHEDULED if when else Status.QUEUED
        email.scheduled_at = when
        email.due_at = email.queued_at = when or clock.now()

    def send_at_once(self) -> None:
        """Make the claim itself the commitment to the first attempt."""
        email = self.email
        email.status, email.service, email.attempts = Status.SENDING, self.route.services[0].name, 1
        email.due_at, email.queued_at = clock.after(config().lock_timeout), None

    def further_recipients(self) -> list[FurtherRecipient]:
        return [FurtherRecipient(email_id=self.email.pk, address=one) for one in self._further]

    def claim(self, db: Database) -> Holder | None:
        """Store the email and its keys as one, or store nothing and return who has the keys."""
        if not self.keys:  # The row is there already if an earlier try lost only its answer.
            db.insert_unless_taken([self.email], self.further_recipients())
            return None
        return claims.claim(db, self.email, self.keys, lambda: insert_with_keys(db, [self]))

    def store_unclaimed(self, db: Database) -> None:
        """Inside the caller's transaction, where a claim could deadlock against its rows."""
        self.email.unclaimed_keys = [[key.digest.hex, key.kind] for key in self.keys] or None
        insert_all(db, [self])

    def store_refusal(self, db: Database, reason: str) -> None:
        vars(self.email).update(ledger.closing_values(Status.FAILED, self.email.source))
        with db.atomic():
            insert_all(db, [self])
            db.insert([Event(email_id=self.email.pk, kind=Event.Kind.BLOCKED, detail=reason)])


def insert_with_keys(db: Database, drafts: Sequence[Draft]) -> bool:
    """Store the emails and their keys or, if any key is taken, nothing."""
    keys = [store.row_for(key, email_id=draft.email.pk) for draft in drafts for key in draft.keys]
    return db.insert_unless_taken(
        sorted(keys, key=lambda row: row.pk),  # In one order, so that two batches cannot deadlock.
        [draft.email for draft in drafts],
        [row for draft in drafts for row in draft.further_recipients()],
    )


def insert_all(db: Database, drafts: Sequence[Draft]) -> None:
    """Store emails whose keys, if any, are dealt with apart."""
    db.insert([draft.email for draft in drafts])
    db.insert([row for draft in drafts for row in draft.further_recipients()])
