"""One call of the backend's `send_messages()`. Each message is settled alone."""

import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from uuid import UUID, uuid4

from django.core.mail import EmailMessage
from django.db import Error
from django.views.decorators.debug import sensitive_variables

from django_idemmail import request
from django_idemmail.accept import anymail, committed, error_mail, fallback, intake, workspace
from django_idemmail.accept.fallback import Way
from django_idemmail.accept.memory import Memory
from django_idemmail.accept.message import OutgoingMessage
from django_idemmail.conf import config
from django_idemmail.database import Database, backlog, pools, sqlite
from django_idemmail.database.connection import BesideThePool, SecondConnection
from django_idemmail.delivery import nesting, repeats, reports
from django_idemmail.delivery.holding import Holder
from django_idemmail.delivery.job import Job
from django_idemmail.delivery.outages import Outages
from django_idemmail.delivery.runner import Runner
from django_idemmail.delivery.services import Route
from django_idemmail.delivery.states import State
from django_idemmail.delivery.transitions import enter
from django_idemmail.exceptions import (
    DeliveryFailed,
    DeliveryUnknown,
    IdempotencyInProgress,
    is_interruption,
)
from django_idemmail.models import Email, Event, Status

logger = logging.getLogger("django_idemmail")

# Signal receivers may send mail of their own, but not without end.
_DEEPEST_NESTING = 3
_QUEUED_PER_COMMIT = 100


class Batch:
    def __init__(self, route: Route, *, from_error_handler: bool, on_event_loop: bool) -> None:
        self.route = route
        self.sent = 0
        self.errors: list[Exception] = []
        self._only_error_mail = from_error_handler or error_mail.sending_error_mail.get()
        self._db = Database()
        if on_event_loop and self._db.connection.vendor != "sqlite":
            # The requests that hold the pool's connections are frozen until this call returns.
            self._db = SecondConnection(self._db, like=request.connection())
        elif pools.is_dry(self._db.connection) and not (
            self._db.in_transaction or request.owns_this_thread()
        ):
            self._db = BesideThePool(self._db)
        self._outside = self._db.outside_transaction()
        self._workspace = workspace.Configured(self._db, self._outside)
        self._memory = Memory(self._db)
        self._gathered: list[OutgoingMessage] = []
        self._contested: list[OutgoingMessage] = []
        self._running: dict[Job, OutgoingMessage] = {}
        self._handover = committed.Handover(self._db)
        self._wait_until = float("inf")
        self._token = uuid4()

    @sensitive_variables()
    def send(self, messages: Sequence[EmailMessage]) -> None:
        self._size = len(messages)
        if not self._db.in_transaction:
            backlog.flush()
        with ExitStack() as stack:
            if not request.owns_this_thread():
                stack.enter_context(self._db.borrowed())
            self._call = call = stack.enter_context(nesting.sending())
            stack.push(self._handover.finish)
            # Mail with credentials of its own says nothing of the project's service.
            shared = None if self.route.ad_hoc else self._outside
            given_up = {} if self.route.ad_hoc else call.given_up
            self._outages = Outages(shared, attended=True, given_up=given_up)
            parallel = len(messages) > 1 and self.route.services[0].supports.threads
            self._runner = Runner(self._outside, self._outages, parallel=parallel)
            stack.callback(self._take_results)
            stack.enter_context(self._runner)
            # Wrong options raise here, not later.
            self._runner.gates.transport(self.route.services[0])
            for message in messages:
                if message.recipients():
                    with self._alone():
                        self._take(message)
            self._finish()

    @contextmanager
    def _alone(self, one: OutgoingMessage | None = None) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if one and not isinstance(error, DeliveryUnknown):
                one.forget()
            if is_interruption(error):
                raise
            self.errors.append(error)

    def _take(self, message: EmailMessage, *, takes_over: bool = True) -> None:
        vars(message).pop("idemmail_status", None)
        if self._only_error_mail or self._call.depth > _DEEPEST_NESTING:
            self.sent += error_mail.send(message, self.route, self._outages.given_up)
            return
        one = OutgoingMessage(
            message, self.route, self._size, in_transaction=self._db.in_transaction
        )
        one.claim.takes_over = takes_over
        one.email.token = self._token  # So that one write can move several.
        try:
            one.workspace = self._workspace.name
            needed = bool(one.naming.named or one.send_at)
            one.derive_keys(self._db, self._workspace.id(needed=needed))
        except Error as error:
            one.queued = one.deferred = False
            self._submit([one], error)
            return
        # Of two messages with one key, the first wins.
        if self._gathered and self._gathered[0].queued != one.queued:
            self._submit_gathered()
        self._gathered.append(one)
        if not one.queued:
            self._runner.make_room()
        most = _QUEUED_PER_COMMIT if one.queued else self._runner.takes_at_once
        if len(self._gathered) >= most:
            self._submit_gathered()

    def _submit_gathered(self) -> None:
        gathered, self._gathered = self._gathered, []
        if gathered:
            self._submit(gathered)

    def _submit(self, group: list[OutgoingMessage], failure: Error | None = None) -> None:
        """Messages that all go at once, or all to the queue. A `failure` answers them all."""
        first = group[0]
        if not first.queued:
            self._runner.make_room()
            self._take_results()
        answers: dict[OutgoingMessage, intake.Answer] = dict.fromkeys(group, failure)
        try:
            try:
                answers = answers if failure else self._answers_to(group)
            finally:
                self._memory.after_claims()
            # The winners first, so that an exception finds none of them without an owner.
            for one in sorted(group, key=lambda one: answers[one] is not None):
                with self._alone(one):
                    self._settle(one, answers[one])
        except BaseException as error:
            if is_interruption(error) and not first.queued:
                for one in group:
                    if not (answers[one] or one in self._running.values()):
                        self._free_keys_of(one)
            raise
        finally:
            for one in set(group).difference(self._running.values()):
                self._memory.forget(one.claim)  # Or its key would be busy for good.
        if self._runner.busy:
            self._runner.start()
        self._runner.call_off()

    def _free_keys_of(self, one: OutgoingMessage) -> None:
        """An exception has come during its claim. The runner fails it, as it does its own."""
        with suppress(Error):
            if intake.ensure_row(self._outside, one):
                self._start(one)

    @property
    def _in_sqlite_transaction(self) -> bool:
        return self._db.in_transaction and self._db.connection.vendor == "sqlite"

    def _answers_to(self, group: list[OutgoingMessage]) -> dict[OutgoingMessage, intake.Answer]:
        answers: dict[OutgoingMessage, intake.Answer] = {}
        for one in group:
            one.queue(one.send_at) if one.queued else one.start()
            on_second = isinstance(self._outside, SecondConnection) and not one.queued
            holder = self._memory.before_claim(
                one.claim,
                # Two threads must not both find the second connection late, and both send.
                remember=on_second and not one.naming.named,
                may_wait=not (on_second or one.deferred),
            )
            if holder and self._in_sqlite_transaction and sqlite.has_a_lock(self._db.connection):
                holder = fallback.look(self._outside, one, holder)  # Our lock may hold up its look.
            answers[one] = holder
        if new := [one for one in group if not answers[one]]:
            needs_a_row = any(one.naming.named or one.queued for one in new)
            try:
                with nullcontext() if needs_a_row else self._db.no_second_wait():
                    answers.update(zip(new, self._accept(new), strict=True))
            except Error as error:
                answers.update(dict.fromkeys(new, error))
        return answers

    def _accept(self, group: list[OutgoingMessage]) -> list[intake.Answer]:
        first, look_ahead = group[0], self._runner.gates.look_ahead
        if first.deferred:
            return intake.accept_in_transaction(self._db, group)
        if first.queued:
            if not all(one.naming.named for one in group):  # Those fail closed anyway.
                look_ahead([one.claim for one in group], ())
            return intake.accept(self._db, group)
        mailboxes = (mailbox for one in group for mailbox in one.envelope.recipients)
        look_ahead([one.claim for one in group], mailboxes)
        if len(group) == 1 and first.claim.seen_taken is False:
            if answers := intake.screen(self._outside, group):
                return [answers[first]]
            self._runner.give_head_start(first.job)
        return intake.accept(self._outside, group)

    def _settle(self, one: OutgoingMessage, answer: intake.Answer | Way) -> None:
        if isinstance(answer, Error):
            answer = fallback.choose(self._db, self._outside, self._memory, one, answer)
        match answer:
            case None:
                self._queued(one) if one.queued else self._start(one)
            case Way.STORED_AFTER_COMMIT:
                self._handover.store_after_commit(one)
                self._queued(one)
            case Way():
                self._start(one, stored=False, in_history=answer is Way.RECORDED_LATER)
            case Holder():
                self._memory.forget(one.claim)  # A receiver of its signal may send the same.
                self._busy(one, answer) if answer.busy else self._replay(one, answer)
            case _:
                self._refuse(one, answer)

    def _queued(self, one: OutgoingMessage) -> None:
        one.report(reports.result_of(one.email))
        self._handover.add(one)
        self.sent += 1

    def _start(self, one: OutgoingMessage, *, stored: bool = True, in_history: bool = True) -> None:
        job = one.job
        job.stored, job.in_history, job.fails_open = stored, in_history, not one.naming.named
        self._running[job] = one
        self._runner.add(job)

    def _replay(self, one: OutgoingMessage, holder: Holder) -> None:
        repeats.check_same_envelope(one.email, holder)
        original = anymail.original(self._db, holder.email_id) if self.route.uses_anymail else None
        one.report(repeats.replay_result(one.email.key, holder), original)
        self._handover.add_replay(one, holder, self._outside)
        self.sent += 1

    def _busy(self, one: OutgoingMessage, holder: Holder) -> None:
        # On SQLite, an open transaction keeps a holder with a row from ever finishing.
        blocks_it = self._in_sqlite_transaction and holder.token
        if time.monotonic() < self._wait_until and not blocks_it:
            return self._contested.append(one)
        if not one.naming.named:  # Success would be a lie if the original then failed.
            busy: Exception = DeliveryUnknown(
                f"This email was not sent, as the same one ({holder.email_id}) is being sent right "
                "now. That may yet succeed or fail."
            )
        else:
            busy = IdempotencyInProgress(
                f"An email with the key {one.email.key!r} is being sent right now. "
                "Try again later with the same key."
            )
        logger.warning("%s", busy)
        raise busy

    def _refuse(self, one: OutgoingMessage, error: Exception) -> None:
        """A malformed message leaves no row. One that a setting refuses is in history."""
        if isinstance(error, DeliveryFailed):
            enter(one.email, State.FAILED)
            event = Event(email_id=one.email.pk, kind=Event.Kind.BLOCKED, detail=str(error))
            recorded = False
            with suppress(Error):  # The log is trace enough.
                self._memory.record(self._outside, one, [event])
                recorded = True
            one.report(reports.result_of(one.email, recorded=recorded))
            reports.announce(one.email, str(error), recorded=recorded)
        raise error

    def _take_results(self) -> None:
        for job in self._runner.finished():
            one = self._running.pop(job)
            if job.stored or not job.in_history:
                self._memory.forget(one.claim)
            else:
                self._record_late(one)
            with self._alone(one):
                self._displaced(one) if job.displaced else self._finished(one, job)

    def _record_late(self, one: OutgoingMessage) -> None:
        try:
            self._memory.record(self._outside, one, one.job.events)
            if one.naming.named:  # Also under that lock, so that no twin slips in after it.
                self._memory.record(self._db, one, one.job.events)
        except Error as error:
            logger.error("Email %s (%s) is not recorded: %r", one.email.pk, one.email.status, error)

    def _finished(self, one: OutgoingMessage, job: Job) -> None:
        one.report(reports.result_of(job.email, recorded=job.in_history))
        vars(one.message).update(job.envelope.reported)
        if job.state is State.FAILED:
            one.forget()
        if job.state is State.QUEUED:  # Its point of no return could not be recorded.
            self._handover.take_back(one)
        elif isinstance(job.exception, Error):
            raise fallback.unavailable(job.exception)
        elif job.exception and is_interruption(job.exception):
            return  # It is on its way up already.
        elif isinstance(error := job.exception or job.error, Exception):
            return self.errors.append(error)
        self.sent += job.state is not State.FAILED

    def _displaced(self, one: OutgoingMessage) -> None:
        """It was slow, and a worker has taken it over, or a retry has taken its place."""
        db, pk = self._outside, one.email.pk
        try:
            status = db.read(lambda: _status_of(db, pk))
        except Error as error:
            raise DeliveryUnknown(f"Email {pk} was taken over by another process.") from error
        if status == Status.FAILED:
            return self._take(one.message, takes_over=False)
        one.email.status = status
        one.report(reports.result_of(one.email))
        self.sent += 1

    def _finish(self) -> None:
        """Keys that others were sending come last, so that they hold up no other message."""
        pause = 0.0
        while True:
            while self._gathered or self._running:
                with self._alone():
                    self._submit_gathered()
                self._runner.finish()
                self._take_results()
            if not self._contested:
                return
            self._wait_until = min(self._wait_until, time.monotonic() + config().timeout)
            time.sleep(pause)
            pause = min(pause * 2 + 0.005, 0.25)
            contested, self._contested = self._contested, []
            for one in contested:
                self._submit([one])


def _status_of(db: Database, pk: UUID) -> str:
    return db.rows(Email).filter(pk=pk).values_list("status", flat=True).first() or Status.FAILED
