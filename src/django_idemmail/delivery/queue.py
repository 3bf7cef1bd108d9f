"""Deliver mail that has been accepted. The queue is simply the emails whose `due_at` has come."""

import logging
import threading
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import nullcontext
from uuid import UUID, uuid4

from django.db import Error, reset_queries
from django.db.models import F, QuerySet
from django.db.models.functions import Coalesce
from django.views.decorators.debug import sensitive_variables

from django_idemmail import clock
from django_idemmail.conf import config
from django_idemmail.database import Database, backlog
from django_idemmail.delivery import (
    block_list,
    lapses,
    outages,
    repeats,
    reports,
    storage,
    suppression,
    unsubscribed,
)
from django_idemmail.delivery.job import Job
from django_idemmail.delivery.nesting import sending
from django_idemmail.delivery.runner import Runner
from django_idemmail.delivery.services import route_for
from django_idemmail.delivery.states import State
from django_idemmail.delivery.transitions import Transition, move
from django_idemmail.exceptions import RecipientBlocked, is_interruption
from django_idemmail.message.content import Content
from django_idemmail.models import Email, Event, Status
from django_idemmail.models.fields import storable
from django_idemmail.transports.attempt import Envelope, Outcome

logger = logging.getLogger("django_idemmail")

# A reservation is a few rounds' work, so that workers share the queue and memory stays flat.
_ROUNDS_RESERVED = 8
_BYTES_RESERVED = 32 * 1024 * 1024
_WAKE_HELD_MAIL_EVERY = 1


def envelope_for(email: Email, content: Content) -> Envelope:
    # Never the caller's key: the service would remember even a content key for 24 hours.
    return Envelope(
        content,
        f"idemmail-{email.pk.hex}",
        email.pending or content.mailboxes(),
        email_id=email.pk.hex,
    )


class Pass:
    """One run over queued mail. Any number of processes may make one at once."""

    def __init__(self, *, attended: bool, stop: threading.Event | None = None) -> None:
        self.db, self._attended = Database(), attended
        self._stop = stop or threading.Event()
        self.counts: dict[str, int] = {}
        """How many emails it left in each status."""
        self._suppressed = suppression.Known()
        self._unsettled: dict[UUID, str] = {}
        self._exception: BaseException | None = None

    @sensitive_variables()
    def deliver_owned(self, emails: Sequence[Email]) -> None:
        """Emails that this process wrote, and so has the tokens of. They are updated."""
        with sending() as call, self._runner_for(call.given_up, len(emails) > 1) as self._runner:
            self._suppressed.expect(suppression.addressees(emails))
            self._runner.outages.refresh()
            for email in emails:
                self._start(email)
            self._runner.finish()
        self._end()

    @sensitive_variables()
    def deliver_due(self, only: Collection[UUID] | None = None) -> None:
        """Until nothing is due."""
        db, parallel = self.db, only is None or len(only) > 1
        emails = db.rows(Email) if only is None else db.rows(Email).filter(pk__in=only)
        backlog.flush()
        wake_at = 0.0
        with sending() as call, self._runner_for(call.given_up, parallel) as self._runner:
            while not self._stop.is_set():
                if time.monotonic() >= wake_at:  # Again and again, as a busy queue is never empty.
                    db.run(lambda: outages.wake_held_mail(db, emails))
                    wake_at = time.monotonic() + _WAKE_HELD_MAIL_EVERY
                if (reserved := self._reserve(emails)) is not None:
                    self._work_through(reserved)
                elif self._runner.busy:
                    self._runner.wait()
                elif not db.run(lambda: outages.release_stragglers(db, emails)):
                    break
        self._end()

    def _runner_for(self, given_up: dict[str, Outcome], parallel: bool) -> Runner:
        view = outages.Outages(self.db, attended=self._attended, given_up=given_up)
        view.suppressed = self._suppressed
        return Runner(self.db, view, parallel=parallel)

    def _work_through(self, emails: list[Email]) -> None:
        runner = self._runner
        try:
            while emails:
                while not runner.has_room and not self._stop.is_set():
                    runner.wait()
                if self._stop.is_set():
                    return
                self._start(emails[0])
                del emails[0]
        finally:
            if emails:  # They need not wait for their lock to lapse.
                unstarted = self.db.rows(Email).filter(pk__in=[email.pk for email in emails])
                mine = unstarted.filter(token=emails[0].token).exclude(status=Status.SENDING)
                self.db.run(lambda: mine.exclude(due_at=None).update(due_at=clock.now()))
        if not self._attended:
            reset_queries()  # With DEBUG, Django keeps every query, bodies and all.

    def _start(self, email: Email) -> None:
        db = self.db
        self._runner.make_room()
        self._take_finished()
        try:
            try:
                envelope = _open(db, email)
            except (ValueError, RecipientBlocked) as error:
                return self._refuse(email, storable(str(error)))
            if repeats.claim_committed(db, email):
                return
        except Error as error:  # It falls due again by itself.
            logger.warning("Email %s waits for the database: %s", email.pk, error)
            return
        self._runner.start(Job(email, envelope, route_for(email.mailer)))

    def _refuse(self, email: Email, reason: str) -> None:
        """Close an email that no service may be asked to take."""
        undoubted = State.SENT if email.sent_at else State.FAILED  # Some recipients may have it.
        to = State.UNKNOWN if email.doubted_at else undoubted
        events, mine = (
            [Event(email_id=email.pk, kind=Event.Kind.BLOCKED, detail=reason)],
            {"token": email.token},
        )
        if self.db.run(
            lambda: move(
                self.db, email, Transition.RESULT, to, events=events, only_if=mine, pending=None
            )
        ):
            self._count(email)
            reports.announce(email, reason, news=False)

    def _take_finished(self) -> None:
        for job in self._runner.finished():
            if not job.displaced:
                self._count(job.email)
            if job.exception and not isinstance(job.exception, Error):
                self._exception = self._exception or job.exception

    def _count(self, email: Email) -> None:
        """An email may come round twice in a pass, and counts as what it was last."""
        if earlier := self._unsettled.pop(email.pk, None):
            self.counts[earlier] -= 1
        self.counts[email.status] = self.counts.get(email.status, 0) + 1
        if email.finished_at is None:
            self._unsettled[email.pk] = email.status

    def _end(self) -> None:
        self._take_finished()
        if self._exception:
            raise self._exception

    def _reserve(self, emails: QuerySet[Email]) -> list[Email] | None:
        """Take some due emails for LOCK_TIMEOUT; None if none is due."""
        db, token = self.db, uuid4()
        due, ids = db.run(lambda: _lock_due(db, emails, token))
        if not due:
            return None
        if silent := [pk for pk, status, _ in due if status == Status.SENDING]:
            for email in db.run(lambda: lapses.lapse(db, silent)):
                reports.announce(email, lapses.SILENT)
        mine = db.rows(Email).filter(pk__in=ids, token=token)
        reserved = db.read(lambda: self._suppressed.read_with(db, mine))
        for email in reserved:
            if email.queued_at is None:  # Its caller is gone, so delivery is now our job.
                email.queued_at = clock.now()
        return sorted(reserved, key=lambda email: email.pk)


def _open(db: Database, email: Email) -> Envelope:
    """Raises ValueError or RecipientBlocked with the reason why the email must not be sent."""
    service = route_for(email.mailer).named(email.service)
    if email.doubted_at and service and service.supports.keys_for and not lapses.may_repeat(email):
        raise ValueError("The service may have forgotten its key, so a retry could duplicate it.")
    if not email.size:
        raise ValueError(f"{lapses.SILENT} It had not left, and no other process can send it.")
    try:
        repeats.unclaimed_keys(email)
        if (content := storage.load(db, email)) is None:
            raise ValueError("Its content is gone.")
        envelope = envelope_for(email, content)
    except Exception as error:
        if isinstance(error, Error) or is_interruption(error):
            raise
        raise ValueError(f"The stored email cannot be rebuilt: {error}") from error
    suppression.leave_out_as_before(email, envelope)
    unsubscribed.leave_out_of_queued(db, email, envelope)
    block_list.check(envelope.recipients)
    return envelope


def _lock_due(
    db: Database, emails: QuerySet[Email], token: UUID
) -> tuple[list[tuple[UUID, str, int]], list[UUID]]:
    # For chosen emails, keep `due_at` out of its index's reach: after a burst, PostgreSQL's
    # statistics still show an empty queue, and it would search the whole of that for these few.
    due_at = Coalesce("due_at", "due_at") if emails.query.where else F("due_at")
    due = emails.alias(due=due_at).filter(due__lte=clock.now())
    skip_locked = db.connection.features.has_select_for_update_skip_locked
    # Without SKIP LOCKED, the conditional update alone picks the winner.
    with db.atomic() if skip_locked else nullcontext():
        candidates = due.select_for_update(skip_locked=True) if skip_locked else due
        most = min(config().connections * _ROUNDS_RESERVED, 500)
        rows = list(candidates.order_by(due_at).values_list("pk", "status", "size")[:most])
        if ids := list(_within_budget([row for row in rows if row[1] != Status.SENDING])):
            # Locked rows need no second check, which could cost a pass over the whole queue.
            waiting = db.rows(Email) if skip_locked else due.exclude(status=Status.SENDING)
            waiting.filter(pk__in=ids).update(
                token=token, due_at=clock.after(config().lock_timeout)
            )
    return rows, ids


def _within_budget(rows: list[tuple[UUID, str, int]]) -> Iterator[UUID]:
    total = 0
    for pk, _, size in rows:
        yield pk
        if (total := total + size) >= _BYTES_RESERVED:
            return
