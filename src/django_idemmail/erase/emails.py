"""Erasure of emails. A row stays, since its keys depend on it, and so do its hashes."""

import time
from typing import Any
from uuid import UUID, uuid4

from django_idemmail import clock
from django_idemmail.conf import config
from django_idemmail.database import Database, parts
from django_idemmail.delivery import decisions, lapses, reports, storage
from django_idemmail.delivery.states import State
from django_idemmail.delivery.transitions import Transition, move
from django_idemmail.erase.tables import Table, admin_log
from django_idemmail.message.content import Content
from django_idemmail.message.mentions import Mentions
from django_idemmail.message.redact import Redaction, keep_place
from django_idemmail.models import Email, Event, FurtherRecipient, IdempotencyKey, Tag

PERSONAL = ("subject", "addresses", "recipient", "meta", "about", "refused")
"""Emptied in mail that was for this person alone."""

_BY = "erase_recipient"
_LOOK_AGAIN_AFTER = 0.1


class Emails(Table):
    stored_column = "content"

    def __init__(self, db: Database, mentions: Mentions) -> None:
        super().__init__(db, mentions, Email)
        self.left: dict[UUID, str] = {}
        """Why each of these emails still has the address."""
        self._in_flight: set[UUID] = set()

    def found_in(self, row: Any) -> list[str]:
        redaction = self._read(row)[1]
        if redaction:
            in_content = redaction.changed or not redaction.complete
        else:
            stored = [bytes(row.content), *parts.load(self.db, row.pk)] if row.content else []
            in_content = self.mentions.found_in(stored)
        return super().found_in(row) + ["content"] * in_content

    def without(self, row: Any, column: str) -> Any:
        mentions = self.mentions
        if column == "from_email" and mentions.is_address(row.from_email):
            return ""  # The name goes with it.
        if column == "addresses":
            return {role: rest for role, rest in mentions.without(row.addresses).items() if rest}
        if (
            column == "key_label"
            and (label := mentions.name_without(row.key_label)) != row.key_label
        ):
            # In mail to mary-ann@example.com, that text is her address and not Ann's.
            others = self._others(row)
            if all(mentions.name_without(other) == other for other in others):
                return label
        return super().without(row, column)

    def erase_all(self) -> int:
        # First by the indexes, so that no mail leaves for the address while the table is read.
        address = self.mentions.address
        further = self.db.rows(FurtherRecipient).filter(address=address)
        ids = {
            *self.rows().filter(recipient=address).values_list("pk", flat=True),
            *further.values_list("email_id", flat=True),
        }
        erased = set(filter(self.erase_locked, sorted(ids, reverse=True)))
        erased |= {row.pk for row in self.rows_with_address() if self.erase_locked(row.pk)}
        deadline = time.monotonic() + config().timeout
        while self._in_flight and time.monotonic() < deadline:
            time.sleep(_LOOK_AGAIN_AFTER)
            waiting, self._in_flight = list(self._in_flight), set()
            for email in self.db.run(lambda: lapses.lapse(self.db, waiting)):  # noqa: B023
                reports.announce(email, lapses.SILENT)
            erased.update(filter(self.erase_locked, waiting))
        return len(erased)

    def erase(self, row: Any) -> bool:
        email, state, others = row, State.of(row), self._others(row)
        self.left.pop(email.pk, None)
        # Its owner is yet to write the answer down, or has the only copy for the others.
        if state is State.SENDING or (others and not state.final and not email.size):
            self._in_flight.add(email.pk)
            self.left[email.pk] = f"Email {email.pk} is being sent."
            return False
        original, redaction = self._read(email)
        values = self.changes(email)
        awaited = email.pending or (original.recipients if original else others)
        still_wanted = bool(others and self.mentions.without(awaited))
        if not state.final:
            self._take_from_owner(email, state, still_wanted=still_wanted)
        else:
            values["token"] = None  # A late answer would bring the address back.
        if (
            still_wanted
            and email.content is not None  # A move that finishes it may have erased it.
            and original
            and redaction
            and (redaction.complete or not email.finished_at)
        ):
            self._replace_content(email, original, redaction)
        else:
            values.update(content=None, content_expires_at=None)
            parts.release(self.db, email.pk)
        values.update({name: values[name] or None for name in {"pending", "refused"} & set(values)})
        self._update_recipients(email, others, values)
        if "key_label" in values:
            keys = self.db.rows(IdempotencyKey).filter(email_id=email.pk, label=email.key_label)
            keys.update(label=values["key_label"])
        self.update(email, values)
        return True

    def _others(self, email: Email) -> list[str]:
        further = self.db.rows(FurtherRecipient).filter(email_id=email.pk)
        written = str([email.addresses.get(role) for role in ("to", "cc", "bcc")]).lower()
        in_order = sorted(further.values_list("address", flat=True), key=written.find)
        everyone = [email.recipient, *in_order]
        return [one for one in everyone if one and not self.mentions.is_address(one)]

    def _read(self, email: Email) -> tuple[Content | None, Redaction | None]:
        try:
            content = storage.load(self.db, email)
        except ValueError:  # It is damaged, so it could never be sent.
            return None, None
        return content, Redaction(content, self.mentions) if content else None

    def _take_from_owner(self, email: Email, state: State, *, still_wanted: bool) -> None:
        """A new token stops any process that has the old content in memory."""
        db, now = self.db, clock.now()
        # The service knows a retry for some recipients by a key that is made from their addresses.
        key_changes = state is State.IN_DOUBT and self.mentions.found_in(email.pending)
        if still_wanted and not key_changes:
            due_at = email.due_at and max(now, email.scheduled_at or now)
            if state is State.STARTING:
                move(db, email, Transition.ERASE, State.QUEUED, queued_at=now)
            self.update(email, {"token": uuid4(), "due_at": due_at})
        elif not decisions.cancel(email, _BY):
            ends = {State.IN_DOUBT: State.UNKNOWN, State.PARTLY_SENT: State.SENT}
            events = [Event(email_id=email.pk, kind=Event.Kind.CANCELED, detail=_BY)]
            to = ends.get(state, State.CANCELED)
            move(db, email, Transition.ERASE, to, events=events, token=None)

    def _replace_content(self, email: Email, original: Content, redaction: Redaction) -> None:
        if email.pending:
            keep_place(redaction.content, original)
        if redaction.changed:
            storage.replace(self.db, email, redaction.content)
        if not redaction.complete:
            self.left[email.pk] = (
                f"Email {email.pk} is on its way to others, and has the address in a signed "
                "message or a binary file, which a change would break."
            )

    def _update_recipients(self, email: Email, others: list[str], values: dict[str, Any]) -> None:
        further = self.db.rows(FurtherRecipient).filter(email_id=email.pk)
        further.exclude(address__in=others[1:]).delete()
        if others:
            values["recipient"] = others[0]
            return
        values.update({name: Email._meta.get_field(name).get_default() for name in PERSONAL})  # type: ignore[union-attr]
        self.db.rows(Tag).filter(email_id=email.pk).delete()
        for log in admin_log(self.mentions):  # It calls an email by its subject.
            log.rows().filter(object_id=str(email.pk)).update(object_repr=str(email.pk))
