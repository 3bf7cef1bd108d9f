"""One message given to the backend: which keys it has, and whether it goes now or is queued."""

from typing import Any
from uuid import UUID

from django_idemmail.accept import anymail
from django_idemmail.accept.outgoing import Outgoing
from django_idemmail.database import Database
from django_idemmail.delivery.services import Route, delivery_mode
from django_idemmail.exceptions import IdempotencyConflict
from django_idemmail.keys.derive import derive_keys, read_naming
from django_idemmail.keys.scope import Block, current_block
from django_idemmail.message.capture import capture
from django_idemmail.models import Email, KeyKind
from django_idemmail.signals import SendResult


class OutgoingMessage(Outgoing):
    def __init__(self, message: Any, route: Route, *, in_transaction: bool) -> None:
        content = capture(message, all_attributes=route.reads_any_attribute)
        self.message, self.naming = message, read_naming(message, content)
        super().__init__(content, route)
        self.queued = (
            self.storable
            and not getattr(message, "send_immediately", False)
            and (delivery_mode() != "inline" or (in_transaction and self.naming.named))
        )
        self.deferred = self.queued and in_transaction
        """It belongs to the caller's transaction, and claims its keys after the commit."""
        self._scope = current_block.get()

    def report(self, result: SendResult, original: Email | None = None) -> None:
        self.message.idemmail_status = result
        if self.route.uses_anymail:
            mailboxes = self.envelope.content.mailboxes()
            self.message.anymail_status = anymail.status(result, original or self.email, mailboxes)

    def derive_keys(self, db: Database, workspace_id: int | None) -> None:
        self.email.workspace_id = workspace_id
        content, account = self.envelope.content, self.route.account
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
