"""Runs jobs, several at a time. Threads only use sockets; SQL and signals stay with the caller."""

import logging
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from functools import partial
from queue import Empty
from threading import Event
from typing import Any, Self

from django.db import Error
from django.views.decorators.debug import sensitive_variables

from django_idemmail import clock
from django_idemmail.conf import config
from django_idemmail.database import Database
from django_idemmail.delivery import records, reports
from django_idemmail.delivery.gates import Gates
from django_idemmail.delivery.head_starts import HeadStarts, may_be_followed
from django_idemmail.delivery.job import Job
from django_idemmail.delivery.line import Line
from django_idemmail.delivery.outages import Outages
from django_idemmail.delivery.states import State
from django_idemmail.delivery.steps import ConnectionLimit, Step, Threads
from django_idemmail.exceptions import is_interruption
from django_idemmail.transports.attempt import Attempt, HeadStart, Outcome, Verdict
from django_idemmail.transports.base import log_refusals

logger = logging.getLogger("django_idemmail")

# A result that cannot be written down leaves doubt, so a worker sits out a database restart.
_CALLER_PATIENCE, _WORKER_PATIENCE = 3, 60
# For a longer one the email goes back to the queue, where it keeps no other waiting.
_LONGEST_WAIT_FOR_A_TURN = 1
# For each connection: an email that awaits its answer, one behind it, and one in line.
_PLACES_WITH_A_LINE = 3
_LOCK_LAPSED = Outcome(Verdict.DEFERRED, reply="The lock lapsed before the email could leave.")
_START_AGAIN = Outcome(Verdict.DEFERRED, reply="A recipient was suppressed at the last moment.")


class Runner:
    """Call `make_room()` before claiming each email, and read `finished()` for the results."""

    def __init__(
        self, db: Database, outages: Outages, *, parallel: bool, stop: Event | None = None
    ) -> None:
        """Once `stop` is set, it starts no more attempts."""
        self.db, self.outages, self.gates = db, outages, Gates(db, outages)
        self._patience = _CALLER_PATIENCE if outages.attended else _WORKER_PATIENCE
        self._limit = ConnectionLimit(config().connections if parallel else 1)
        self._threads = Threads(parallel=parallel)
        self._open: dict[Job, Step | None] = {}
        """Each job that has not concluded, and its step under way."""
        self._line = Line()
        self._keeps_a_line = False
        """The service takes followers, so some jobs must be at hand."""
        self._head_starts = HeadStarts(self.gates)
        self._to_write: list[Job] = []
        self._finished: list[Job] = []
        self._stop, self._exiting = stop, False
        self.turns_until = 0.0
        """Until when, by `time.monotonic()`, queued mail may wait here for its turn under PACE."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        """Start no more attempts, and write down how those under way end."""
        self._exiting = True
        try:
            if error:
                self._interrupt(error)
            for step in [step for step in self._open.values() if step and step.follows]:
                step.abandon_when_done()
                self._back_in_line(step.job)
            for job in self._line.take_all():
                self._conclude(job)
            self.finish()
        finally:
            self.call_off()
            self._threads.stop()
            self.gates.close()

    @property
    def _winding_down(self) -> bool:
        return self._exiting or bool(self._stop and self._stop.is_set())

    @property
    def busy(self) -> bool:
        return bool(self._open or self._to_write)

    @property
    def places(self) -> int:
        return self._limit.now * (_PLACES_WITH_A_LINE if self._keeps_a_line else 1)

    @property
    def has_room(self) -> bool:
        # With one email waiting for its turn, the choice of the next can wait too.
        return len(self._open) < self.places and not any(job.turn_in for job in self._open)

    @property
    def takes_at_once(self) -> int:
        """How many jobs may be started once there is room."""
        return self._limit.now if self._keeps_a_line else 1

    def make_room(self) -> None:
        if not self.busy:
            return
        self._limit.retest()
        with self._no_job_left_open():
            self._take_steps(0)
            while not (self.has_room or self._winding_down):
                self.wait()

    def give_head_start(self, job: Job) -> None:
        """Let it set out while its claim is made. Then `start()` it, or `call_off()`."""
        if not self.busy:
            self._head_starts.give(job)

    def call_off(self) -> None:
        self._head_starts.call_off()

    def add(self, job: Job) -> None:
        """From now it is the runner's, also if an exception comes."""
        self._open[job] = None
        job.join_line()
        self._line.add(job)

    def start(self, *jobs: Job) -> None:
        """These, and those that were added."""
        for job in jobs:
            self.add(job)
        with self._no_job_left_open():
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
        if self._may_begin:
            timeout = min(timeout, self._line.until_a_retry)
        self._take_steps(timeout)

    @property
    def _connections_in_use(self) -> int:
        return sum(1 for step in self._open.values() if step and not step.followed)

    @property
    def _may_begin(self) -> bool:
        # A service without threads has one backend, which a failure closes under a second attempt.
        alone = any(step and not self._threads.serve(job) for job, step in self._open.items())
        return not alone and self._connections_in_use < self._limit.now

    def _back_in_line(self, job: Job) -> None:
        """It had set out behind another email, and that was no attempt."""
        job.retries, job.email.attempts = None, job.email.attempts - 1
        self.add(job)

    def _use_free_connections(self) -> None:
        while self._may_begin and not self._winding_down:
            if not (job := self._line.take()):
                return
            self._begin(job)

    def _begin(self, job: Job) -> None:
        job.turn_in, job.in_line = 0, False
        if head_start := self._head_starts.take(job):
            self._begin_with(job, head_start)
        elif not self.gates.lets_pass(job):
            self._conclude(job)
        elif job.retries is None and not self.gates.enter(job):
            self._leave_service(job)
        elif wait := self.gates.take_turn(job):
            self._await_turn(job, wait)
        else:
            self._ask(job, partial(self.gates.transport(job.service).begin, job.envelope))

    def _begin_with(self, job: Job, head_start: HeadStart) -> Step:
        job.in_line = False
        job.enter(self.gates.transport(job.service))
        return self._ask(job, head_start.begin)

    def _ask(self, job: Job, begin: Callable[[], Attempt | Outcome | None]) -> Step:
        job.email.service, job.email.attempts = job.service.name, job.email.attempts + 1
        return self._run(job, begin)

    def _await_turn(self, job: Job, wait: float) -> None:
        job.await_turn(wait)
        if wait <= _LONGEST_WAIT_FOR_A_TURN and time.monotonic() + wait <= self.turns_until:
            return self._wait(job, wait)
        self.outages.withdraw(job.service)
        self._conclude(job)

    @sensitive_variables()
    def _run(self, job: Job, work: Callable[[], Any], *, leaving: Attempt | None = None) -> Step:
        crowded = self._connections_in_use > bool(self._open[job])
        answers = self._limit.answers[job.service]
        step = self._open[job] = Step(job, leaving, crowded, answers, Future())
        self._threads.run(step, work, sum(map(bool, self._open.values())))
        return step

    def _take_steps(self, timeout: float) -> None:
        while True:
            self._use_free_connections()
            ready: list[Step] = []
            with suppress(Empty):
                step = self._threads.done.get(timeout=0 if self._to_write else timeout)
                while True:
                    for one in filter(None, [step.follows, step]):
                        if self._open.get(one.job) is one and self._advance(one):
                            ready.append(one)
                    step = self._threads.done.get_nowait()
            if any(step.follows for step in ready):
                self._write_down()  # So that each connection has one email in doubt at most.
            if ready:
                self._leave(ready)
            self._write_down()
            self._use_free_connections()
            if self._threads.done.empty() and not self._to_write:
                return
            timeout = 0

    def _advance(self, step: Step) -> bool:
        """Take in a step's result. True if the email is at its point of no return."""
        job = step.job
        if error := step.future.exception():
            if step.leaving and step.leaving.may_have_left:
                job.record(Outcome(Verdict.AMBIGUOUS, error))
            else:
                if step.leaving:
                    step.leaving.abandon()
                job.stop(error)
                self.outages.withdraw(job.service)
            self._conclude(job)
            if is_interruption(error) and not self._exiting:
                raise error
        elif isinstance(result := step.future.result(), Outcome):
            self._take_outcome(step, result)
        elif result is None:
            self._back_in_line(job)
        else:
            return True
        return False

    def _take_outcome(self, step: Step, outcome: Outcome) -> None:
        job = step.job
        if self._limit.is_exceeded(step, outcome, known_down=self.outages.is_down(job.service)):
            self._limit.lower()
            if outcome.retry_after is None:
                job.email.attempts -= 1
                job.outcome = outcome  # In case the run ends first.
                return self._wait(job, 0)
        delay = job.record(self.outages.weigh(job, outcome))
        self._open[job] = None  # No sooner: after an exception, the step must be taken in anew.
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
            job.displaced = job.displaced or self.gates.stops_unstored(job)
            if not (job.displaced or unrecorded):
                self._send_last_byte(job, attempt)
                continue
            attempt.abandon()
            self.outages.withdraw(job.service)
            if unrecorded:
                logger.warning("Email %s waits for the database: %s", job.email.pk, unrecorded)
                job.stop(unrecorded)
                self._conclude(job)
            elif not job.stored or self.gates.newly_suppressed(job):
                job.displaced, job.email.attempts = False, job.email.attempts - 1
                job.outcome = _START_AGAIN
                self._wait(job, 0)
            else:
                del self._open[job]
                self._finished.append(job)

    def _send_last_byte(self, job: Job, attempt: Attempt) -> None:
        self._keeps_a_line = self._threads.serve(job) and may_be_followed(job, attempt)
        # A connection is given up if it is one too many.
        stays = self._connections_in_use <= self._limit.now and not self._winding_down
        follower = self._line.follower if self._keeps_a_line and stays else None
        head_start = None
        if follower and follower.services[:1] == [job.service]:
            head_start = self._head_starts.set_out(follower, behind=attempt)
        step = self._run(job, partial(self._finish, job, attempt), leaving=attempt)
        if follower and head_start:
            self._line.remove(follower)
            step.followed = True
            behind = self._begin_with(follower, head_start)
            # The answer to the one before it is no sign that the service is serving others.
            behind.follows, behind.answers_before = step, behind.answers_before + 1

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
        self._line.take_all()
        for job, step in list(self._open.items()):
            if step and step.leaving and step.future.cancel():
                step.leaving.abandon()
            elif step and step.leaving:
                if self._threads.serve(job):
                    step.future.exception()  # Waits.
                elif not step.future.done():
                    step.future.set_exception(error)
                self._advance(step)
                continue
            elif step:
                step.abandon_when_done()
            job.stop(error)
            self._conclude(job)

    def _wait(self, job: Job, delay: float) -> None:
        self._open[job] = None
        if self._winding_down:
            return self._conclude(job)
        if job.state is State.SENDING:
            job.pause()
            records.results(self.db, [job], self._patience, last=False).announce()
            if job.confirmed:
                del self._open[job]
                return self._finished.append(job)
        self._line.add_retry(job, delay)

    def _leave_service(self, job: Job) -> None:
        if job.move_on():
            self._wait(job, 0)
        else:
            self._conclude(job)

    def _conclude(self, job: Job) -> None:
        job.conclude()
        if job not in self._to_write:  # An exception may have come between these lines.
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
