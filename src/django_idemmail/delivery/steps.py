"""The halves of attempts, on threads where they may be, and how many a service takes at once."""

import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from queue import SimpleQueue
from typing import Any

from django.views.decorators.debug import sensitive_variables

from django_idemmail.delivery.job import Job
from django_idemmail.delivery.service import Service
from django_idemmail.exceptions import ProviderError
from django_idemmail.transports.attempt import Attempt, Fault, Outcome, Verdict

_RETEST_LIMIT_AFTER = 30


@dataclass(eq=False, repr=False)
class Step:
    """One half of an attempt: up to its point of no return or, once `leaving`, from there."""

    job: Job
    leaving: Attempt | None
    crowded: bool
    answers_before: int
    future: "Future[Attempt | Outcome | None]"
    followed: bool = False
    """Another email is behind it on its connection."""
    follows: "Step | None" = None

    def abandon_when_done(self) -> None:
        def abandon(future: "Future[Attempt | Outcome | None]") -> None:
            if not future.exception() and isinstance(attempt := future.result(), Attempt):
                attempt.abandon()

        self.future.add_done_callback(abandon)


class Threads:
    """They only use sockets. Each step turns up in `done` when it has ended."""

    def __init__(self, *, parallel: bool) -> None:
        self.done: SimpleQueue[Step] = SimpleQueue()
        self._parallel, self._count = parallel, 0
        self._to_do: SimpleQueue[Callable[[], None] | None] = SimpleQueue()

    def serve(self, job: Job) -> bool:
        return self._parallel and job.service.supports.threads

    @sensitive_variables()
    def run(self, step: Step, work: Callable[[], Any], in_flight: int) -> None:
        def perform() -> None:
            if not step.future.set_running_or_notify_cancel():
                return
            try:
                result = work()
            except BaseException as error:
                step.future.set_exception(error)
            else:  # A time limit that comes now must not be taken for the work's own error.
                step.future.set_result(result)
            self.done.put(step)

        if self.serve(step.job) and self._count < in_flight:
            with suppress(RuntimeError):  # The process may start no more, or is exiting.
                # Daemons, since an interrupted run does not wait for a server that stays silent.
                threading.Thread(target=self._work, name="idemmail", daemon=True).start()
                self._count += 1
        if not (self.serve(step.job) and self._count):
            return perform()
        self._to_do.put(perform)

    def stop(self) -> None:
        for _ in range(self._count):
            self._to_do.put(None)

    @sensitive_variables()
    def _work(self) -> None:
        while perform := self._to_do.get():
            perform()


class ConnectionLimit:
    """CONNECTIONS, or fewer for a while after a service has refused one."""

    def __init__(self, most: int) -> None:
        self.now = self._most = most
        self.answers: Counter[Service] = Counter()
        self._lowered_until = 0.0

    def retest(self) -> None:
        if self.now < self._most and time.monotonic() > self._lowered_until:
            self.now = self._most

    def lower(self) -> None:
        self.now = max(self.now - 1, 1)
        self._lowered_until = time.monotonic() + _RETEST_LIMIT_AFTER

    def is_exceeded(self, step: Step, outcome: Outcome, *, known_down: bool) -> bool:
        if outcome.verdict is Verdict.BUSY:  # Office 365 says so only after the content.
            return step.crowded and outcome.fault is not Fault.RECIPIENT_LIMIT
        if step.leaving or outcome.verdict is not Verdict.UNREACHABLE:
            return False
        if outcome.timed_out:  # A full server may leave a connection waiting, and serve the rest.
            return self.answers[step.job.service] > step.answers_before
        return step.crowded and not (known_down or isinstance(outcome.error, ProviderError))
