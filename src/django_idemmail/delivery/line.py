"""Jobs that wait in memory: for a free connection, or until a retry is due."""

import heapq
import itertools
import time
from collections import Counter
from math import inf

from django_idemmail.delivery.job import Job

# Without a limit, a steady flow of urgent mail would keep a low email here for good.
_MOST_OVERTAKEN = 8


class Line:
    def __init__(self) -> None:
        self._new: list[Job] = []
        self._overtaken: Counter[Job] = Counter()
        self._retries: list[tuple[float, int, Job]] = []
        self._order = itertools.count()

    def add(self, job: Job) -> None:
        """By urgency and then by age, so one that comes back has its place again."""
        place = len(self._new)
        for other in reversed(self._new):
            goes_first = job.email.place_in_queue < other.email.place_in_queue
            if not goes_first or self._overtaken[other] == _MOST_OVERTAKEN:
                break
            self._overtaken[other] += 1
            place -= 1
        self._new.insert(place, job)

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
        return self.remove(self._new[0]) if self._new else None

    def remove(self, job: Job) -> Job:
        self._new.remove(job)
        del self._overtaken[job]
        return job

    def take_all(self) -> list[Job]:
        jobs = [*(job for _, _, job in self._retries), *self._new]
        self._new, self._retries, self._overtaken = [], [], Counter()
        return jobs
