"""Runs jobs, several at a time. Threads only use sockets; SQL and signals stay with the caller."""

import heapq
import itertools
import logging
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import ContextVar
from queue import Empty, SimpleQueue
from typing import Self

from django.core.exceptions import ImproperlyConfigured
from django.views.decorators.debug import sensitive_variables

from django_idemmail import clock
from django_idemmail.conf import config
from django_idemmail.database import STORE_ERRORS, Database
from django_idemmail.delivery import ledger, reports
from django_idemmail.delivery.health import Health
from django_idemmail.delivery.job import Job
from django_idemmail.delivery.services import Service
from django_idemmail.exceptions import ProviderError, UnsupportedMessage
from django_idemmail.models import Status
from django_idemmail.transports.attempt import Outcome, Verdict
from django_idemmail.transports.base import Transport, log_refusals

logger = logging.getLogger("django_idemmail")

sends_running: ContextVar[int] = ContextVar("idemmail_sends_running", default=0)
_RETEST_CONNECTION_LIMIT_AFTER = 30
# While there is room for more attempts, results gather for so long, to be written in one commit.
_GATHER_RESULTS_FOR = 0.01
_LOCK_LAPSED = Outcome(Verdict.DEFERRED, reply="The lock lapsed before the attempt began.")


class Runner:
    """Call `make_room()` before claiming each email, so that a crash leaves few in doubt."""

    def __init__(
        self, db: Database, health: Health, *, parallel: bool, patience: float = 3
    ) -> None:
        """`patience` is how long to keep trying to write down a result, in seconds."""
        self.db = db
        self.health = health
        self._patience = patience
        self._most = self._limit = config().connections if parallel else 1
        self._limit_until = 0.0
        self._threads: ThreadPoolExecutor | None = None
        self._carriers: dict[Service, Transport] = {}
        self._results: SimpleQueue[tuple[Job, Outcome, bool]] = SimpleQueue()
        self._in_flight = 0
        self._waiting: list[tuple[float, int, Job]] = []
        self._order = itertools.count()
        self._concluded: list[Job] = []
        self._write_down_by = 0.0
        self._winding_down = False

    def __enter__(self) -> Self:
        self._nesting = sends_running.set(sends_running.get() + 1)
        return self

    def __exit__(self, *exc_info: object) -> None:
        """Start no more attempts, and write down how those under way end."""
        self._winding_down = True
        try:
            if self._threads:
                self._threads.shutdown()
            while self._waiting:
                self._conclude(self._waiting.pop()[2])
            self._take_results(0)
        finally:
            for carrier in self._carriers.values():
                carrier.close()
            sends_running.reset(self._nesting)

    @property
    def busy(self) -> bool:
        return bool(self._in_flight or self._waiting)

    def carrier(self, service: Service) -> Transport:
        if service not in self._carriers:
            self._carriers[service] = service.carrier()
        return self._carriers[service]

    @property
    def has_room(self) -> bool:
        return self._in_flight + len(self._waiting) < self._limit

    def make_room(self) -> None:
        if self._limit < self._most and time.monotonic() > self._limit_until:
            self._limit = self._most
        if time.monotonic() >= self._write_down_by and not self._results.empty():
            self._take_results(0)
        while not self.has_room:
            self.step()

    def start(self, job: Job, *, begun: bool = False) -> None:
        """With `begun`, the claim has already committed to the first attempt."""
        self._attempt(job, begun=begun)
        if self._concluded:
            self._take_results(0)

    def finish(self) -> None:
        while self.busy:
            self.step()

    def step(self, timeout: float = 1) -> None:
        """Wait for an attempt to end or a retry to fall due, and deal with it."""
        if self._waiting and self._in_flight < self._limit:
            timeout = min(timeout, max(self._waiting[0][0] - time.monotonic(), 0))
        self._take_results(timeout)
        while self._waiting and self._in_flight < self._limit:
            if self._waiting[0][0] > time.monotonic():
                break
            self.start(heapq.heappop(self._waiting)[2])

    def _attempt(self, job: Job, *, begun: bool = False) -> None:
        if not job.services:
            job.record(job.outcome)
            return self._conclude(job)
        service = job.service
        try:
            if job.attempts is None:
                if outage := self.health.obstacle(service.name):
                    job.skip(outage)
                    return self._leave_service(job)
                if setback := self._enter(job):
                    job.record(setback)
                    if job.found_outage:
                        self.health.report(service.name, setback)
                    self.health.withdraw(service.name)
                    return self._leave_service(job)
            if not (owned := begun or self._begin(job)):
                self.health.withdraw(service.name)
        except STORE_ERRORS as error:
            logger.warning("Email %s waits for the database: %s", job.email.pk, error)
            owned = False
        if not owned:
            # An email that was never ours to send is left as it is, to its new owner or to lapse.
            return self._conclude(job) if job.email.status == Status.SENDING else None

        crowded = self._in_flight > 0
        self._in_flight += 1
        if self._most > 1 and service.built_in:
            self._threads = self._threads or ThreadPoolExecutor(self._most, "idemmail")
            self._threads.submit(self._transmit, job, self._carriers[service], crowded)
        else:
            self._transmit(job, self._carriers[service], False)
            self._take_results(0)

    def _begin(self, job: Job) -> bool:
        if not job.recorded:
            return ledger.begin(self.db, job)
        return self.db.guarded(lambda: ledger.begin(self.db, job), patience=self._patience)

    def _enter(self, job: Job) -> Outcome | None:
        """Ready the job for its service, or return why it cannot go there."""
        try:
            carrier = self.carrier(job.service)
            carrier.prepare(job.envelope)
        except ImproperlyConfigured as error:
            return Outcome(Verdict.DENIED, error)
        except UnsupportedMessage as error:
            return Outcome(Verdict.REJECTED, error)
        except Exception as error:  # One email that cannot be built must not stop the others.
            return Outcome(Verdict.BLOCKED, error)
        job.enter(carrier)
        return None

    @sensitive_variables()
    def _transmit(self, job: Job, carrier: Transport, crowded: bool) -> None:
        lapses_at = job.email.due_at
        try:
            if job.recorded and lapses_at and clock.since(lapses_at) > 0:
                outcome = _LOCK_LAPSED  # This process was paused, and others have moved on.
            else:
                outcome = carrier.transmit(job.envelope)
        except BaseException as error:
            self._results.put((job, Outcome(Verdict.AMBIGUOUS, error), False))
            if not isinstance(error, Exception):
                raise
        else:
            self._results.put((job, outcome, crowded))

    def _take_results(self, timeout: float) -> None:
        with suppress(Empty):
            result = self._results.get(timeout=timeout)
            while True:
                self._in_flight -= 1
                self._advance(*result)
                result = self._results.get_nowait()
        self._write_down()

    def _advance(self, job: Job, outcome: Outcome, crowded: bool) -> None:
        service = job.service.name
        explained = isinstance(outcome.error, ProviderError) or self.health.is_down(service)
        if outcome.verdict in (Verdict.UNREACHABLE, Verdict.BUSY) and crowded and not explained:
            # The service may only be refusing one connection too many. That is no attempt.
            self._limit = max(self._limit - 1, 1)
            self._limit_until = time.monotonic() + _RETEST_CONNECTION_LIMIT_AFTER
            job.email.attempts -= 1
            job.outcome = outcome  # In case the run ends first.
            return self._conclude(job) if self._winding_down else self._wait(job, 0)
        delay = job.record(outcome)
        if job.announced:
            log_refusals(job.email.pk, outcome)
        known_outage = job.found_outage and self.health.is_down(service)
        if delay is not None and not known_outage and not self._winding_down:
            return self._wait(job, delay)
        with suppress(*STORE_ERRORS):  # The next email will find out the same.
            self.health.report(service, outcome if job.found_outage else None)
        self._leave_service(job)

    def _wait(self, job: Job, delay: float) -> None:
        heapq.heappush(self._waiting, (time.monotonic() + delay, next(self._order), job))

    def _leave_service(self, job: Job) -> None:
        if job.move_on() and not self._winding_down:
            self._wait(job, 0)
        else:
            self._conclude(job)

    def _conclude(self, job: Job) -> None:
        job.conclude()
        self._concluded.append(job)

    def _write_down(self) -> None:
        jobs, self._concluded = self._concluded, []
        self._write_down_by = time.monotonic() + _GATHER_RESULTS_FOR
        if recorded := [job for job in jobs if job.recorded]:
            try:
                self.db.guarded(lambda: ledger.settle(self.db, recorded), patience=self._patience)
            except Exception as error:  # Nothing may make a sent email look unsent to the caller.
                ids = ", ".join(f"{job.email.pk} ({job.email.status})" for job in recorded)
                logger.error("The outcome of %s could not be recorded: %r", ids, error)
        for job in jobs:
            if job.on_finish:
                job.on_finish(job)
            if job.announced:
                reports.announce(
                    job.email, job.outcome.detail, recorded=job.recorded, news=job.news
                )
