"""One message given to the backend: which keys it has, and whether it goes now or is queued."""

from datetime import UTC, datetime
from email.utils import format_datetime
from typing import Any
from uuid import UUID

from django.utils.functional import cached_property

from django_idemmail.accept import anymail
from django_idemmail.accept.controls import Controls
from django_idemmail.accept.outgoing import Outgoing
from django_idemmail.database import Database
from django_idemmail.delivery import handoff
from django_idemmail.delivery.job import Job
from django_idemmail.delivery.services import Route, delivery_mode
from django_idemmail.exceptions import IdempotencyConflict, InvalidOption
from django_idemmail.keys.derive import derive_keys, read_naming
from django_idemmail.keys.scope import Block, current_block
from django_idemmail.message.capture import capture
from django_idemmail.models import Email, KeyKind, Tag
from django_idemmail.options import Receipt, with_options
from django_idemmail.signals import SendResult


class OutgoingMessage(Outgoing):
    workspace: str | None = None
    """The name that the WORKSPACE setting gave."""

    def __init__(
        self, message: Any, route: Route, batch_size: int, *, in_transaction: bool
    ) -> None:
        self.message, self.receipt = message, Receipt(message)
        message = with_options(message)
        content = capture(message, all_attributes=route.reads_any_attribute)
        self.naming = read_naming(message, content)
        self._controls = controls = Controls.read(message, route, batch_size)
        controls.remove_from(content)
        super().__init__(content, controls.route, **controls.columns)
        content.through = controls.through
        if tags := [Tag(email_id=self.email.pk, name=name) for name in controls.tags]:
            self.claim.rows = [*self.claim.rows, *tags]
        if not controls.keeps_send_at:
            content.extras.pop("send_at", None)
        if controls.send_at and not self.storable:
            raise InvalidOption(
                "send_at needs a message that can be stored. This one has credentials of its own, "
                "or an attribute or a MIME form that no other process could send."
                + "".join(f" The value of {name!r} cannot be stored." for name in content.opaque)
            )
        if controls.send_at:
            content.date = format_datetime(controls.send_at.astimezone(UTC))
        self.queued = bool(controls.send_at) or (
            self.storable
            and not getattr(message, "send_immediately", False)
            and (delivery_mode() != "inline" or (in_transaction and self.naming.named))
        )
        if self.queued and delivery_mode() in handoff.IN_PROCESS:
            # This process is to take it there. If that never happens, a retry can tell.
            self.email.service = self.route.services[0].name
        self.deferred = self.queued and in_transaction
        """It belongs to the caller's transaction, and claims its keys after the commit."""
        self._scope = current_block.get()

    def report(self, result: SendResult, original: Email | None = None) -> None:
        self.receipt.report(result)
        if self.route.uses_anymail:
            mailboxes = self.envelope.content.mailboxes()
            self.message.anymail_status = anymail.status(result, original or self.email, mailboxes)

    @property
    def send_at(self) -> datetime | None:
        return self._controls.send_at

    @cached_property
    def job(self) -> Job:
        """Only once it is to go at once."""
        return Job(self.email, self.envelope, self.route)

    def derive_keys(self, db: Database, workspace_id: int | None) -> None:
        self.email.workspace_id = workspace_id
        content, account = self.envelope.content, self.route.account + self._controls.identity
        self.set_keys(derive_keys(self.naming, content, self.prints, account, workspace_id))
        if self._scope and self.email.key_kind == KeyKind.METADATA:
            self._check_scope(db, self._scope, self.claim.keys[0].digest)

    def note_uncommitted(self, db: Database) -> None:
        if (scope := self._scope) and (digest := self.email.key_digest):
            scope.uncommitted.setdefault(digest, []).append(self.email.pk)
            db.after_commit(lambda: scope.uncommitted.pop(digest, None))

    def forget(self) -> None:
        """It did not go out, so its scope may try again with a message rendered anew."""
        if (scope := self._scope) and (digest := self.email.key_digest):  # noqa: SIM102
            if scope.seen.get(digest) == self.prints.content:
                del scope.seen[digest]

    def _check_scope(self, db: Database, scope: Block, digest: UUID) -> None:
        if scope.seen.setdefault(digest, self.prints.content) == self.prints.content:
            if not self.deferred:  # No rollback takes this one back.
                scope.uncommitted.pop(digest, None)
            return
        earlier = scope.uncommitted.get(digest)
        if not earlier or db.read(db.rows(Email).filter(pk__in=earlier).exists):
            raise IdempotencyConflict(
                "Two different messages in one idempotency_scope() have the same sender, "
                f"recipients, subject and metadata ({self.email.key_label}). Add metadata "
                "that tells them apart, in a nested scope or in `idempotency_metadata`."
            )
        scope.seen[digest] = self.prints.content  # The first was rolled back; this is its retry.
        del scope.uncommitted[digest]
