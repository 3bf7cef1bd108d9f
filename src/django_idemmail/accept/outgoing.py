"""An email on its way in, from whichever door."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any
from uuid import uuid4

from django_idemmail import clock
from django_idemmail.accept import policy
from django_idemmail.conf import config
from django_idemmail.delivery import block_list
from django_idemmail.delivery.claims import Claim
from django_idemmail.delivery.queue import envelope_for
from django_idemmail.delivery.services import Route
from django_idemmail.delivery.states import State
from django_idemmail.delivery.transitions import enter
from django_idemmail.keys.derive import Key
from django_idemmail.keys.fingerprint import fingerprint
from django_idemmail.message.content import Content
from django_idemmail.message.credentials import has_credentials
from django_idemmail.models import Email, FurtherRecipient
from django_idemmail.models.email import INDEXED_TEXT_LENGTH, search_form
from django_idemmail.models.fields import new_row, storable

# History shows no more, so that a row fits one statement. The content keeps all of it.
_LONGEST_TEXT = 10_000


class Outgoing:
    def __init__(self, content: Content, route: Route, **columns: Any) -> None:
        """Raises ValueError for a bad recipient. `columns` are further fields of the `Email`."""
        self.route = route
        self.prints = fingerprint(content)
        lists = {"to": content.to, "cc": content.cc, "bcc": content.bcc}
        self.email = email = new_row(
            Email,
            mailer=route.mailer,
            subject=storable((content.subject or "")[:_LONGEST_TEXT]),
            from_email=storable((content.from_email or "")[:_LONGEST_TEXT]),
            addresses={role: list(map(storable, given)) for role, given in lists.items() if given},
            message_id=storable(content.message_id[:INDEXED_TEXT_LENGTH]),
            envelope_hash=self.prints.envelope,
            content_hash=self.prints.content,
            token=uuid4(),
            **columns,
        )
        self.envelope = envelope_for(email, content)
        email.recipient, *further = dict.fromkeys(map(search_form, self.envelope.recipients))
        rows = [FurtherRecipient(email_id=email.pk, address=address) for address in further]
        self.claim = Claim((), email, [email, *rows])
        self.parts: list[bytes] = []
        """What is too large for its row."""
        self.is_valid = False

    @property
    def storable(self) -> bool:
        """Whether another process could send just what this one would."""
        content = self.envelope.content
        if content.sealed and not self.route.services[0].supports.mime:
            return False
        return content.complete and not self.route.ad_hoc

    @property
    def worth_a_look(self) -> bool:
        """Whether to look for a replay first, at the price of a query for every new email.

        A replay must build no MIME and use up no limit, and should upload no attachment.
        """
        if self.claim.seen_taken is not None:
            return self.claim.seen_taken and not self.is_valid
        limited = config().rate_limit or config().block_list
        costly = self.envelope.content.attachments or not self.envelope.surely_renders
        return bool(self.claim.keys and not self.is_valid and (limited or costly))

    def pack(self) -> None:
        """Fix the email's content and size."""
        if self.storable and not self.email.size:
            self.email.content, self.parts = self.envelope.content.split()
            self.email.size = len(self.email.content) + sum(map(len, self.parts))
            self.email.has_credentials = has_credentials(self.envelope.content) or None

    def set_keys(self, keys: Sequence[Key]) -> None:
        self.claim.keys = keys
        if keys:
            email, key = self.email, keys[0]
            email.key_digest, email.key_kind, email.key_label = key.digest, key.kind, key.label

    def leave_keys_unclaimed(self) -> None:
        keys = [[key.digest.hex, key.kind, key.visitor] for key in self.claim.keys]
        self.email.unclaimed_keys = keys or None

    def validate(self, *, rate_limited: bool = True) -> None:
        """Raise if the message is malformed, or refused locally."""
        if self.is_valid:
            return
        self.envelope.validate()  # A message that builds its own MIME chooses its id only now.
        self.email.message_id = storable(self.envelope.content.message_id[:INDEXED_TEXT_LENGTH])
        self.pack()
        block_list.check(self.envelope.recipients)
        if rate_limited:
            policy.check_rate_limit()
        self.is_valid = True

    def queue(self, when: datetime | None = None) -> None:
        """Make delivery our job, from now or from a later time."""
        due_at, state = when or clock.now(), State.SCHEDULED if when else State.QUEUED
        if self.route.services[0].pace:  # So that a worker can pass it over until its turn.
            self.email.service = self.route.services[0].name
        enter(self.email, state, scheduled_at=when, due_at=due_at, queued_at=due_at)

    def start(self) -> None:
        """The caller takes it to a service now, and waits for the outcome."""
        lock = clock.after(config().lock_timeout)
        enter(self.email, State.STARTING, due_at=lock, queued_at=None, unclaimed_keys=None)
