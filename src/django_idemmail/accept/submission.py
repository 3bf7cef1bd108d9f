"""One message given to the backend: which keys it has, and whether it goes now or is queued."""

import logging
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any
from uuid import UUID

from django.db import InterfaceError, OperationalError

from django_idemmail.accept.draft import Draft, insert_with_keys
from django_idemmail.conf import config
from django_idemmail.database import STORE_ERRORS, Database
from django_idemmail.database.doubt import watching_commit
from django_idemmail.delivery import claims, reports
from django_idemmail.delivery.services import Route
from django_idemmail.exceptions import DeliveryFailed, DeliveryUnknown, IdempotencyConflict
from django_idemmail.keys import store
from django_idemmail.keys.derive import derive_keys, read_naming
from django_idemmail.keys.scope import Block, current_block
from django_idemmail.keys.store import Holder
from django_idemmail.message.capture import capture
from django_idemmail.models import Email, KeyKind, Status, Workspace
from django_idemmail.signals import SendResult

logger = logging.getLogger("django_idemmail")


class Submission:
    def __init__(self, message: Any, route: Route, caller_db: Database) -> None:
        self.message = message
        snapshot = capture(message, all_attributes=route.wraps_backends)
        self.naming = read_naming(message, snapshot)
        self.draft = Draft(snapshot, route)
        in_transaction = caller_db.in_transaction
        self.queued = (
            self.draft.storable
            and not getattr(message, "send_immediately", False)
            and (config().delivery != "inline" or (in_transaction and self.naming.named))
        )
        self.deferred = self.queued and in_transaction
        """It belongs to the caller's transaction, and claims its keys after the commit."""
        self.db = caller_db if self.queued else caller_db.outside_transaction()
        self._scope = current_block.get()
        self._perhaps_queued = False

    def report(self, result: SendResult) -> None:
        self.message.idemmail_status = result

    def store(self) -> Holder | None:
        """Store the email, or return the holder of its key."""
        try:
            return self.db.guarded(self._store)
        except DeliveryFailed as refusal:
            self._record_refusal(str(refusal))
            raise
        except (OperationalError, InterfaceError):
            if self._perhaps_queued and self._is_in_queue():
                return None
            raise

    def _is_in_queue(self) -> bool:
        """Sending at once, for want of a store, would duplicate a row that was committed."""
        email = self.draft.email
        try:
            return self.db.guarded(self.db.rows(Email).filter(pk=email.pk).exists)
        except STORE_ERRORS as error:
            summary = f"The database went away, and email {email.pk} may or may not be queued."
            logger.error("%s %r", summary, error)
            raise DeliveryUnknown(summary) from error

    def _store(self) -> Holder | None:
        draft, db = self.draft, self.db
        self._derive_keys()
        if draft.keys and self._worth_a_look():
            holder = next(iter(store.holders(db, draft.keys)), None)
            own = holder and holder.email_id == draft.email.pk  # An earlier try lost its answer.
            if holder and not (own or holder.lapsed or (self.deferred and holder.running)):
                return holder
        draft.vet()
        if self.queued:
            draft.queue()
        else:
            draft.send_at_once()
        if self.deferred:
            draft.store_unclaimed(db)
            if (scope := self._scope) and (digest := draft.email.key_digest):
                scope.uncommitted.setdefault(digest, []).append(draft.email.pk)
                db.after_commit(lambda: scope.uncommitted.pop(digest, None))
            return None
        with self._committing([self]):
            return draft.claim(db)

    @property
    def may_share_a_commit(self) -> bool:
        return self.queued and not self.naming.opted_out and not self._worth_a_look()

    @classmethod
    def queue_together(cls, submissions: Sequence["Submission"]) -> bool:
        """Queue all in one commit. After False, `store()` finds out what is wrong with which."""
        db, drafts = submissions[0].db, [submission.draft for submission in submissions]

        def queue() -> bool:
            for submission in submissions:
                submission._derive_keys()
                submission.draft.vet()
                submission.draft.queue()
            if not all(draft.keys for draft in drafts):  # Only a key makes a repeat harmless.
                return False
            with cls._committing(submissions):
                return insert_with_keys(db, drafts)

        try:
            return db.guarded(queue)
        except (*STORE_ERRORS, IdempotencyConflict, ValueError):
            return False

    @staticmethod
    def _committing(submissions: Sequence["Submission"]) -> AbstractContextManager[None]:
        fail_open = [one for one in submissions if one.queued and not one.naming.named]

        def doubt() -> None:
            for submission in fail_open:
                submission._perhaps_queued = True

        return watching_commit(submissions[0].db.connection, doubt) if fail_open else nullcontext()

    def _derive_keys(self) -> None:
        draft = self.draft
        if name := config().workspace:
            draft.email.workspace_id = self.db.rows(Workspace).get_or_create(name=name)[0].pk
        snapshot, workspace_id = draft.envelope.content, draft.email.workspace_id
        account = draft.route.account
        draft.set_keys(derive_keys(self.naming, snapshot, draft.prints, account, workspace_id))
        if self._scope and draft.email.key_kind == KeyKind.METADATA:
            self._check_scope(self._scope, draft.keys[0].digest)

    def _check_scope(self, scope: Block, digest: UUID) -> None:
        content = self.draft.prints.content
        if scope.seen.setdefault(digest, content) == content:
            if not self.deferred:  # No rollback takes this one back.
                scope.uncommitted.pop(digest, None)
            return
        earlier = scope.uncommitted.get(digest)
        if not earlier or self.db.rows(Email).filter(pk__in=earlier).exists():
            raise IdempotencyConflict(
                "Two different messages in one idempotency_scope() have the same sender, "
                f"recipients, subject and metadata ({self.draft.email.key_label}). Add metadata "
                "that tells them apart, in a nested scope or in `idempotency_metadata`."
            )
        scope.seen[digest] = content  # The first was rolled back, and this is its retry.
        del scope.uncommitted[digest]

    def _worth_a_look(self) -> bool:
        """Whether to look for a replay first, at the price of a query for every new email.

        A replay must build no MIME and use up no limit, and should upload no attachment.
        """
        envelope = self.draft.envelope
        limited = config().rate_limit or config().block_list
        costly = envelope.content.attachments or not envelope.surely_renders
        return bool(self.deferred or limited or costly)

    def replay(self, holder: Holder) -> None:
        draft, db = self.draft, self.db
        claims.check_same_envelope(draft.email, holder)
        self.report(claims.replay_result(draft.email.key, holder))

        def count() -> None:
            with suppress(*STORE_ERRORS):
                if len(draft.keys) > 1:
                    db.guarded(lambda: claims.share_task_key(db, draft.keys, holder))
            differs = holder.content_hash != draft.prints.content
            claims.count_replay(db, holder, draft.email.key, differs=differs)

        # Counting would lock the original's row until the caller's transaction ends.
        db.after_commit(count) if self.deferred else count()

    def forget(self) -> None:
        """It did not go out, so its scope may try again with a message rendered anew."""
        if self._scope and self.draft.keys:
            seen, digest = self._scope.seen, self.draft.keys[0].digest
            if seen.get(digest) == self.draft.prints.content:
                del seen[digest]

    def _record_refusal(self, reason: str) -> None:
        db = self.db.outside_transaction()
        recorded = False
        with suppress(*STORE_ERRORS):  # The log is trace enough.
            db.guarded(lambda: self.draft.store_refusal(db, reason))
            recorded = True
        self.draft.email.status = Status.FAILED
        self.report(reports.result_of(self.draft.email, recorded=recorded))
        reports.announce(self.draft.email, reason, recorded=recorded)
