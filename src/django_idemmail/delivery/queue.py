"""Deliver mail that has been accepted. The queue is simply the emails whose `due_at` has come."""

import logging
import threading
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from math import inf
from uuid import UUID

from django.db import Error, reset_queries
from django.db.models import QuerySet
from django.views.decorators.debug import sensitive_variables

from django_idemmail import clock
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
from django_idemmail.delivery.claims import Claim
from django_idemmail.delivery.job import Job
from django_idemmail.delivery.nesting import sending
from django_idemmail.delivery.reservation import Reservation, reserve
from django_idemmail.delivery.runner import Runner
from django_idemmail.delivery.services import delivery_mode, route_for
from django_idemmail.delivery.states import State
from django_idemmail.delivery.transitions import Transition, move
from django_idemmail.exceptions import RecipientBlocked, is_interruption
from django_idemmail.message.content import Content
from django_idemmail.models import Email, Event, Priority, Source
from django_idemmail.models.fields import storable
from django_idemmail.signals import SendResult
from django_idemmail.transports.attempt import Envelope

logger = logging.getLogger("django_idemmail")

_WAKE_HELD_MAIL_EVERY = 1
_LOOK_FOR_URGENT_MAIL_EVERY = 0.02
# How long a pass waits for turns under PACE. Cron starts another each minute.
_WORKER_WAITS, _CALLER_WAITS = 55, 1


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

    def __init__(
        self, alias: str | None = None, *, attended: bool, stop: threading.Event | None = None
    ) -> None:
        self.db, self._attended = Database(alias), attended
        self._stop = stop or threading.Event()
        self.counts: dict[str, int] = {}
        """How many emails it left in each status."""
        self.held_back: dict[UUID, SendResult] = {}
        """What became of those whose keys were taken."""
        self.next_turns: dict[str, float] = {}
        """When each service that PACE has closed opens again, by `time.monotonic()`."""
        self._turns_until = time.monotonic() + (_CALLER_WAITS if attended else _WORKER_WAITS)
        self._look_at = 0.0
        self._inline = False
        self._unsettled: dict[UUID, str] = {}
        self._exception: BaseException | None = None

    @sensitive_variables()
    def deliver_owned(self, emails: Sequence[Email]) -> None:
        """Emails that this process wrote, and so has the tokens of. They are updated."""
        self._inline = delivery_mode() == "inline"
        with self._running(parallel=len(emails) > 1):
            emails = sorted(emails, key=lambda one: one.place_in_queue)
            first = Claim(repeats.unclaimed_keys(emails[0]))
            self._runner.gates.look_ahead([first], suppression.mailboxes_of(emails))
            for email in emails:
                self._runner.make_room()
                self._take_finished()
                if email.service not in self._closed:
                    self._start(email, seen_free=email is emails[0] and first.seen_taken is False)
            self._runner.finish()

    @sensitive_variables()
    def deliver_due(self, only: Collection[UUID] | None = None) -> None:
        """Until nothing is due."""
        db = self.db
        emails = db.rows(Email) if only is None else db.rows(Email).filter(pk__in=only)
        backlog.flush()
        wake_at = 0.0
        with self._running(parallel=only is None or len(only) > 1):
            while not self._stop.is_set():
                if time.monotonic() >= wake_at:  # Again and again, as a busy queue is never empty.
                    db.run(lambda: outages.wake_held_mail(db, emails))
                    wake_at = time.monotonic() + _WAKE_HELD_MAIL_EVERY
                self._take_finished()
                closed = self._closed
                priorities = Priority.values if only is None else None
                if found := self._reserve(emails.exclude(service__in=closed), priorities):
                    self._work_through(found)
                elif self._runner.busy:
                    self._runner.wait()
                elif (
                    only is None and (turn := min(closed.values(), default=inf)) < self._turns_until
                ):
                    time.sleep(min(max(turn - time.monotonic(), 0), 0.25))
                elif not db.run(lambda: outages.release_stragglers(db, emails)):
                    break

    @contextmanager
    def _running(self, *, parallel: bool) -> Iterator[None]:
        with self.db.with_autocommit(), sending() as call:
            view = outages.Outages(self.db, attended=self._attended, given_up=call.given_up)
            with Runner(self.db, view, parallel=parallel, stop=self._stop) as self._runner:
                self._runner.turns_until = self._turns_until
                yield
        self._take_finished()
        if self._exception:
            raise self._exception

    @property
    def _closed(self) -> dict[str, float]:
        """The services whose next turn has not come, or comes too late for this pass."""
        now = min(time.monotonic(), self._turns_until)
        return {name: turn for name, turn in self.next_turns.items() if turn > now}

    def _reserve(
        self, emails: QuerySet[Email], priorities: Sequence[str] | None
    ) -> Reservation | None:
        runner = self._runner
        return reserve(self.db, emails, priorities, runner.gates.suppressed, places=runner.places)

    def _work_through(self, reservation: Reservation) -> None:
        emails = reservation.emails
        try:
            while emails:
                self._overtake(emails[0].priority)
                if not self._wait_for_room() or emails[0].service in self._closed:
                    return
                self._start(emails[0], reservation.was_due)
                del emails[0]
        finally:
            reservation.give_back(self.db)  # They need not wait for their lock to lapse.
        if not self._attended:
            reset_queries()  # With DEBUG, Django keeps every query, bodies and all.

    def _wait_for_room(self) -> bool:
        while not self._runner.has_room and not self._stop.is_set():
            self._runner.wait()
        self._take_finished()
        return not self._stop.is_set()

    def _overtake(self, priority: str) -> None:
        """Send what has fallen due since the reservation, and is more urgent than its next email.

        From the whole queue, since a task engine gives its tasks no priorities.
        """
        higher = Priority.values[: Priority.values.index(priority)]
        if self._attended or not higher or not self._wait_for_room():
            return
        if time.monotonic() >= self._look_at:
            self._look_at = time.monotonic() + _LOOK_FOR_URGENT_MAIL_EVERY
            emails = self.db.rows(Email).exclude(service__in=self._closed)
            urgent = emails.filter(priority__in=higher, due_at__lte=clock.now())
            if self.db.read(urgent.exists) and (found := self._reserve(emails, higher)):
                self._work_through(found)

    def _start(
        self, email: Email, was_due: datetime | None = None, *, seen_free: bool = False
    ) -> None:
        db, runner = self.db, self._runner
        runner.make_room()
        try:
            try:
                envelope = _open(db, email)
            except (ValueError, RecipientBlocked) as error:
                return self._refuse(email, storable(str(error)))
            job = Job(email, envelope, route_for(email.mailer).through(envelope.content.through))
            job.was_due = was_due
            job.inline = self._inline and email.source == Source.BACKEND and not email.attempts
            if seen_free and email.unclaimed_keys:
                runner.give_head_start(job)
            result = repeats.claim_committed(db, email)
        except Error as error:  # It falls due again by itself.
            level = logging.ERROR if self._inline else logging.WARNING
            logger.log(level, "Email %s is queued; deliver_emails takes over. %r", email.pk, error)
        else:
            if result is None:
                runner.start(job)
            elif self._inline:
                self.held_back[email.pk] = result
        runner.call_off()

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
            if job.turn_in:
                self.next_turns[job.service.name] = time.monotonic() + job.turn_in
            elif not (job.displaced or job.in_line):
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
