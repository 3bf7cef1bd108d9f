"""Jobs that wait in memory: for a free connection, or until a retry is due."""

import bisect
import heapq
import itertools
import time
from math import inf

from django_idemmail.delivery.job import Job


class Line:
    def __init__(self) -> None:
        self._new: list[Job] = []
        self._retries: list[tuple[float, int, Job]] = []
        self._order = itertools.count()

    def add(self, job: Job) -> None:
        """By urgency and then by age, so one that comes back has its place again."""
        bisect.insort(self._new, job, key=lambda one: one.email.place_in_queue)

    def add_retry(self, job: Job, delay: float) -> None:
        heapq.heappush(self._retries, (time.monotonic() + delay, next(self._order), job))

    @property
    def until_a_retry(self) -> float:
        return max(self._retries[0][0] - time.monotonic(), 0) if self._retries else inf

    @property
    def follower(self) -> Job | None:
        """The next, if that is a new one. A retry that is due gets a connection of its own."""
        return self._new[0] if self._new and self.until_a_retry else None

    def take(self) -> Job | None:
        if not self.until_a_retry:
            return heapq.heappop(self._retries)[2]
        return self._new.pop(0) if self._new else None

    def remove(self, job: Job) -> None:
        self._new.remove(job)

    def take_all(self) -> list[Job]:
        jobs = [*(job for _, _, job in self._retries), *self._new]
        self._new, self._retries = [], []
        return jobs
