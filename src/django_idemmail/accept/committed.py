"""What the backend does for a batch once the caller's transaction, if any, has committed."""

import logging
from contextlib import suppress
from functools import partial
from typing import Any
from uuid import UUID, uuid4

from django.db import Error

from django_idemmail import clock, private
from django_idemmail.accept import intake
from django_idemmail.accept.message import OutgoingMessage
from django_idemmail.database import Database, backlog
from django_idemmail.database.connection import SecondConnection
from django_idemmail.delivery import handoff, nesting, repeats, reports
from django_idemmail.delivery.holding import Holder
from django_idemmail.delivery.states import State
from django_idemmail.delivery.transitions import Transition, move
from django_idemmail.models import Email, Status
from django_idemmail.options import Receipt

logger = logging.getLogger("django_idemmail")

# Further emails are read back when their turn comes, so that memory does not grow with them.
_KEPT_IN_MEMORY = 20


class Handover:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._queued: list[tuple[Email, Receipt]] = []
        self._unstored: list[OutgoingMessage] = []
        """Their rows have yet to be written."""
        self._neglected: list[UUID] = []

    def add(self, one: OutgoingMessage) -> None:
        if one.deferred:
            one.note_uncommitted(self._db)
        waiting = len(self._queued) + private.commit_hooks(self._db.connection)
        if one.deferred and waiting > _KEPT_IN_MEMORY and self._unstored[-1:] != [one]:
            del one.email.content
        self._queued.append((one.email, one.receipt))

    def store_after_commit(self, one: OutgoingMessage) -> None:
        """A transaction that cannot get SQLite's write lock has written nothing to belong with."""
        logger.warning("SQLite is locked, so email %s is stored after the commit.", one.email.pk)
        db = self._db

        def store() -> None:
            with db.atomic(savepoint=False):
                intake.store_unclaimed(db, self._unstored)
                db.on_commit(self._unstored.clear)

        if not self._unstored:
            db.after_commit(partial(db.run_eventually, store))
            private.put_last_commit_hook_first(db.connection)
        self._unstored.append(one)

    def add_replay(self, one: OutgoingMessage, holder: Holder, outside: Database) -> None:
        if holder.email_id and holder.status == Status.QUEUED and holder.due:
            self._neglected.append(holder.email_id)
        differs = holder.differs_from(one.prints.content)
        db = self._db if one.deferred else outside
        note = partial(
            repeats.note_replay, db, holder, one.claim.keys, one.email.key, differs=differs
        )
        # Counting would lock the original's row until the caller's transaction ends.
        db.after_commit(note)

    def take_back(self, one: OutgoingMessage) -> None:
        """The second connection failed it midway, so the caller's own takes it after the commit."""
        db, email, receipt = self._db, one.email, one.receipt
        values: dict[str, Any] = {
            "token": uuid4(),
            "queued_at": email.queued_at,
            "due_at": clock.now(),
        }
        queue = partial(
            move, db, email, Transition.RESULT, State.QUEUED, only_if={"token": email.token}
        )

        def take() -> None:
            if db.run(lambda: queue(**values)):
                self._queued.append((email, receipt))

        if db.in_transaction:
            db.after_commit(take)
            self._neglected.append(email.pk)

    def finish(self, kind: object, error: BaseException | None, traceback: object) -> None:
        # A caller who is being stopped has no time to deliver. The queue keeps the emails.
        if (self._queued or self._neglected) and (self._db.in_transaction or not error):
            self._db.after_commit(nesting.with_the_rest_of_its_commit(self._start))

    def _start(self) -> None:
        db = self._db
        ours = [queued for queued in self._stored() if self._claim(*queued)]
        held_back = handoff.start(db, [email for email, _ in ours])
        for email, receipt in ours:
            receipt.report(held_back.get(email.pk) or reports.result_of(email))
        if self._neglected and not isinstance(db, SecondConnection):
            # A retry takes over what a process set out to deliver, and has not tried so far.
            untried = db.rows(Email).filter(pk__in=self._neglected, attempts=0).exclude(service="")
            with suppress(Error):
                handoff.nudge(db, db.read(lambda: list(untried.values_list("pk", flat=True))))

    def _stored(self) -> list[tuple[Email, Receipt]]:
        """The others are the backlog's, which must find them as they were."""
        backlog.flush(after_commit=True)  # It may also hold the record of a twin that has gone.
        late = {one.email.pk for one in self._unstored[:]}
        for pk in late:
            logger.error("Email %s is not stored yet; deliver_emails takes over once it is.", pk)
        return [(email, receipt) for email, receipt in self._queued if email.pk not in late]

    def _claim(self, email: Email, receipt: Receipt) -> bool:
        if len(self._queued) == 1 and handoff.claims_keys_of(email):
            return True
        try:
            result = repeats.claim_committed(self._db, email)
        except Error as error:
            logger.error("Email %s is queued; deliver_emails takes over. %r", email.pk, error)
            return False
        if result:
            receipt.report(result)
        return result is None
