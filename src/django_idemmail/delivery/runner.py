"""Runs jobs, several at a time. Threads only use sockets; SQL and signals stay with the caller."""

import heapq
import itertools
import logging
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from functools import partial
from queue import Empty
from typing import Any, Self

from django.core.exceptions import ImproperlyConfigured
from django.db import Error
from django.views.decorators.debug import sensitive_variables

from django_idemmail import clock
from django_idemmail.conf import config
from django_idemmail.database import Database
from django_idemmail.delivery import pace, records, reports, suppression
from django_idemmail.delivery.job import Job
from django_idemmail.delivery.outages import Outages
from django_idemmail.delivery.service import Service
from django_idemmail.delivery.states import State
from django_idemmail.delivery.steps import ConnectionLimit, Step, Threads
from django_idemmail.exceptions import (
    RecipientBlocked,
    UnsupportedMessage,
    is_interruption,
)
from django_idemmail.transports.attempt import Attempt, Outcome, Verdict
from django_idemmail.transports.base import Transport, log_refusals

logger = logging.getLogger("django_idemmail")

# A result that cannot be written down leaves doubt, so a worker sits out a database restart.
_CALLER_PATIENCE, _WORKER_PATIENCE = 3, 60
# For a longer one the email goes back to the queue, where it keeps no other waiting.
_LONGEST_WAIT_FOR_A_TURN = 1
_LOCK_LAPSED = Outcome(Verdict.DEFERRED, reply="The lock lapsed before the email could leave.")
_START_AGAIN = Outcome(Verdict.DEFERRED, reply="A recipient was suppressed at the last moment.")


class Runner:
    """Call `make_room()` before claiming each email, and read `finished()` for the results."""

    def __init__(self, db: Database, outages: Outages, *, parallel: bool) -> None:
        self.db, self.outages = db, outages
        self._patience = _CALLER_PATIENCE if outages.attended else _WORKER_PATIENCE
        self._limit = ConnectionLimit(config().connections if parallel else 1)
        self._threads = Threads(parallel=self._limit.now > 1)
        self._transports: dict[Service, Transport] = {}
        self._open: dict[Job, Step | None] = {}
        """Each job that has not concluded, and its step under way."""
        self._waiting: list[tuple[float, int, Job]] = []
        self._order = itertools.count()
        self._to_write: list[Job] = []
        self._finished: list[Job] = []
        self._winding_down = False
        self.turns_until = 0.0
        """Until when, by `time.monotonic()`, queued mail may wait here for its turn under PACE."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        """Start no more attempts, and write down how those under way end."""
        self._winding_down = True
        try:
            if error:
                self._interrupt(error)
            while self._waiting:
                self._conclude(self._waiting.pop()[2])
            self.finish()
        finally:
            self._threads.stop()
            for transport in self._transports.values():
                transport.close()

    @property
    def busy(self) -> bool:
        return bool(self._open or self._to_write)

    @property
    def has_room(self) -> bool:
        # With one email waiting for its turn, the choice of the next can wait too.
        return len(self._open) < self._limit.now and not any(job.turn_in for job in self._open)

    def transport(self, service: Service) -> Transport:
        if service not in self._transports:
            self._transports[service] = service.transport()
        return self._transports[service]

    def make_room(self) -> None:
        self._limit.retest()
        with self._no_job_left_open():
            self._take_steps(0)
            while not self.has_room:
                self.wait()

    def start(self, job: Job) -> None:
        self._open[job] = None
        with self._no_job_left_open():
            self._begin(job)
            self._take_steps(0)

    @contextmanager
    def _no_job_left_open(self) -> Iterator[None]:
        """A signal handler may raise anywhere, and the caller may go on to its next message."""
        try:
            yield
        except Exception as error:
            if not is_interruption(error):
                self._interrupt(error)
            raise

    def finish(self) -> None:
        while self.busy:
            self.wait()

    def finished(self) -> Iterator[Job]:
        while self._finished:
            yield self._finished.pop(0)

    def wait(self) -> None:
        """Wait for a step to end or a retry to fall due, and deal with it."""
        timeout = 1.0 if self._open else 0
        if self._may_resume:
            timeout = min(timeout, max(self._waiting[0][0] - time.monotonic(), 0))
        self._take_steps(timeout)
        while self._may_resume and self._waiting[0][0] <= time.monotonic():
            self.start(heapq.heappop(self._waiting)[2])

    @property
    def _in_flight(self) -> int:
        return len(self._open) - len(self._waiting)

    @property
    def _may_resume(self) -> bool:
        return bool(self._waiting) and self._in_flight < self._limit.now

    def _begin(self, job: Job) -> None:
        job.turn_in = 0
        if (too_late := job.too_late) or not job.services:
            job.record(too_late or job.outcome)
            return self._conclude(job)
        if not self._leave_out(job, self._suppressed(job)):
            return self._conclude(job)
        if job.retries is None and not self._enter(job):
            return self._leave_service(job)
        paced = job.service.pace and job.in_history
        if paced and (wait := pace.take_turn(self.db, job.service, queued=not job.inline)):
            return self._await_turn(job, wait)
        if paced and job.was_due and not job.email.attempts:  # That wait uses up no retries.
            job.email.queued_at = clock.now()
        job.email.service, job.email.attempts = job.service.name, job.email.attempts + 1
        self._run(job, partial(self._transports[job.service].begin, job.envelope), leaving=False)

    def _suppressed(self, job: Job) -> dict[str, str]:
        known = self.outages.suppressed
        if job.in_history and not job.stored:  # No write at its point of no return will tell.
            known.look_up(self.db, job.envelope.recipients, only_new=True)
        return known.among(job.envelope.recipients, job.email.workspace_id)

    def _leave_out(self, job: Job, suppressed: dict[str, str]) -> bool:
        """False if the email cannot go to the others either."""
        if suppressed:
            keyed = bool(job.service.supports.keys_for)
            try:
                suppression.leave_out(job.email, job.envelope, suppressed, same_request=keyed)
            except RecipientBlocked as error:
                job.retries = None
                job.record(Outcome(Verdict.BLOCKED, error, reply=str(error)))
                return False
            job.retries = None  # The transport prepares it anew.
        return True

    def _await_turn(self, job: Job, wait: float) -> None:
        job.await_turn(wait)
        if wait <= _LONGEST_WAIT_FOR_A_TURN and time.monotonic() + wait <= self.turns_until:
            return self._wait(job, wait)
        self.outages.withdraw(job.service)
        self._conclude(job)

    def _enter(self, job: Job) -> bool:
        """Ready the job for its service. False if it cannot go there."""
        if outage := self.outages.obstacle(job.service, backups=job.services[1:]):
            job.skip(outage)
            return False
        try:
            transport = self.transport(job.service)
            transport.prepare(job.envelope)
        except Exception as error:  # One email that cannot be built must not stop the others.
            if is_interruption(error):
                raise
            verdicts = {ImproperlyConfigured: Verdict.DENIED, UnsupportedMessage: Verdict.REJECTED}
            known = (verdict for kind, verdict in verdicts.items() if isinstance(error, kind))
            job.record(Outcome(next(known, Verdict.BLOCKED), error))
            if job.found_outage:
                self.outages.report(job.service, job.outcome)
            self.outages.withdraw(job.service)
            return False
        job.enter(transport)
        return True

    @sensitive_variables()
    def _run(self, job: Job, work: Callable[[], Any], *, leaving: bool) -> None:
        answers = self._limit.answers[job.service]
        step = self._open[job] = Step(job, leaving, self._in_flight > 1, answers, Future())
        self._threads.run(step, work, self._in_flight)

    def _take_steps(self, timeout: float) -> None:
        while True:
            ready: list[Step] = []
            with suppress(Empty):
                step = self._threads.done.get(timeout=0 if self._to_write else timeout)
                while True:
                    if self._open.get(step.job) is step and self._advance(step):
                        ready.append(step)
                    step = self._threads.done.get_nowait()
            if ready:
                self._leave(ready)
            self._write_down()
            if self._threads.done.empty():
                return
            timeout = 0

    def _advance(self, step: Step) -> bool:
        """Take in a step's result. True if the email is at its point of no return."""
        job = step.job
        if error := step.future.exception():
            if step.leaving:
                job.record(Outcome(Verdict.AMBIGUOUS, error))
            else:
                job.stop(error)
                self.outages.withdraw(job.service)
            self._conclude(job)
            if is_interruption(error) and not self._winding_down:
                raise error
        elif isinstance(result := step.future.result(), Outcome):
            self._take_outcome(step, result)
        else:
            return True
        return False

    def _take_outcome(self, step: Step, outcome: Outcome) -> None:
        job = step.job
        self._open[job] = None
        if self._limit.is_exceeded(step, outcome, known_down=self.outages.is_down(job.service)):
            self._limit.lower()
            if outcome.retry_after is None:
                job.email.attempts -= 1
                job.outcome = outcome  # In case the run ends first.
                return self._wait(job, 0)
        delay = job.record(self.outages.weigh(job, outcome))
        if not job.is_error_mail:
            log_refusals(job.email.pk, outcome)
        self._limit.answers[job.service] += not job.found_outage
        if delay is not None and not (job.found_outage and self.outages.ends_retries(job)):
            return self._wait(job, delay)
        self.outages.report(job.service, job.outcome if job.found_outage else None)
        self.outages.note_load(job)
        self._leave_service(job)

    def _leave(self, steps: list[Step]) -> None:
        """Commit the point of no return, and pass it."""
        failure = None
        try:
            records.point_of_no_return(self.db, [step.job for step in steps], self._patience)
        except Error as error:
            failure = error
        for step in steps:
            job, attempt = step.job, step.future.result()
            assert isinstance(attempt, Attempt)
            # An email with a row must not leave unrecorded, or a worker would send it again.
            unrecorded = failure if job.stored and (job.email.size or not job.fails_open) else None
            if not (job.displaced or unrecorded):
                self._run(job, partial(self._finish, job, attempt), leaving=True)
                continue
            attempt.abandon()
            self.outages.withdraw(job.service)
            if unrecorded:
                logger.warning("Email %s waits for the database: %s", job.email.pk, unrecorded)
                job.stop(unrecorded)
                self._conclude(job)
            elif self._newly_suppressed(job):
                job.displaced, job.email.attempts = False, job.email.attempts - 1
                self._open[job] = None
                job.outcome = _START_AGAIN
                self._wait(job, 0)
            else:
                del self._open[job]
                self._finished.append(job)

    def _newly_suppressed(self, job: Job) -> bool:
        self.outages.suppressed.look_up(self.db, job.envelope.recipients)
        return bool(self._suppressed(job))

    def _finish(self, job: Job, attempt: Attempt) -> Outcome:
        due_at = job.email.due_at
        lock_left = -clock.since(due_at) if due_at and job.state is State.SENDING else None
        paused = lock_left is not None and lock_left < 0
        if obstacle := _LOCK_LAPSED if paused else job.too_late:
            attempt.abandon()
            return obstacle
        # Giving up on the answer makes doubt, so where nobody waits it gets nearly all the lock.
        return attempt.finish(None if self.outages.attended else 0.9 * (lock_left or 0))

    def _interrupt(self, error: BaseException) -> None:
        """Whatever has not reached its point of no return stays this side of it."""
        self._waiting.clear()
        for job, step in list(self._open.items()):
            if step and step.leaving:
                if self._threads.serve(job):
                    step.future.exception()  # Waits.
                elif not step.future.done():
                    step.future.set_exception(error)
                self._advance(step)
                continue
            if step:
                step.abandon_when_done()
            job.stop(error)
            self._conclude(job)

    def _wait(self, job: Job, delay: float) -> None:
        if self._winding_down:
            return self._conclude(job)
        if job.state is State.SENDING:
            job.pause()
            records.results(self.db, [job], self._patience, last=False).announce()
            if job.confirmed:
                del self._open[job]
                return self._finished.append(job)
        heapq.heappush(self._waiting, (time.monotonic() + delay, next(self._order), job))

    def _leave_service(self, job: Job) -> None:
        if job.move_on():
            self._wait(job, 0)
        else:
            self._conclude(job)

    def _conclude(self, job: Job) -> None:
        job.conclude()
        self._to_write.append(job)
        del self._open[job]

    def _write_down(self) -> None:
        if not (jobs := self._to_write[:]):
            return
        news = records.results(self.db, jobs, self._patience)
        self._to_write.clear()
        self._finished += jobs
        for job in jobs:
            if not (job.is_error_mail or job.confirmed):
                detail = job.outcome.detail
                reports.announce(job.email, detail, recorded=job.in_history, news=job.news)
        news.announce()
