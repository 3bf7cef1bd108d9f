"""A provider's delivery events. Each is posted to the site until that answers with 200."""

import heapq
import itertools
import threading
import time
from contextlib import closing
from functools import partial
from http.client import HTTPConnection, HTTPException

LATEST_EVENT = 900
_BOUNCED, _DEFERRED, _EARLY, _LATE, _TWICE = 0.1, 0.1, 0.2, 0.3, 0.1


class Reporter:
    def __init__(self, script, dialect, port):
        self.controls, self.journal, self.random = script.controls, script.journal, script.random
        self.dialect, self.port = dialect, port
        self._queue, self._order = [], itertools.count()
        self._lock = threading.Lock()
        threading.Thread(target=self._post_when_due, daemon=True).start()

    def report(self, id, submission):
        """Queues a taken email's events. Returns steps that post some before its reply."""
        outcome, now = "bounced" if self._chance(_BOUNCED) else "delivered", time.time()
        self.journal.write(
            "outcome", letter=submission.letter, email_id=submission.email_id, outcome=outcome
        )
        early = []
        for recipient in submission.recipients:
            event = partial(self.dialect.event, outcome, id, submission, recipient, now + 1)
            delay = 0.02
            if self._chance(_EARLY, "event before the reply"):
                self._count(+1)
                early.append(partial(self._post, event))
            else:
                if self._chance(_LATE, "event late"):
                    delay = self.random.uniform(1, LATEST_EVENT - 2)
                self._enqueue(event, delay)
            if self._chance(_TWICE, "event twice"):
                self._enqueue(event, self.random.choice([delay, LATEST_EVENT - 1]))
            if self._chance(_DEFERRED, "event out of order"):
                older = partial(self.dialect.event, "deferred", id, submission, recipient, now)
                self._enqueue(older, delay + 0.01)
        return early

    def _chance(self, chance, fault=None):
        if (happens := self.random.random() < chance) and fault:
            self.journal.fault(fault)
        return happens

    def _count(self, change):
        with self._lock:
            self.controls.events_due += change

    def _enqueue(self, event, delay):
        self._count(+1)
        with self._lock:
            heapq.heappush(self._queue, (time.time() + delay, next(self._order), event))

    def _post_when_due(self):
        while True:
            with self._lock:
                due = self._queue and self._queue[0][0] <= time.time()
                event = due and heapq.heappop(self._queue)[2]
            self._post(event) if due else time.sleep(0.02)

    def _post(self, event):
        path, body, headers = event()
        try:
            with closing(HTTPConnection("127.0.0.1", self.port)) as site:
                site.request("POST", path, body, headers | {"Content-Type": "application/json"})
                status = site.getresponse().status
        except (OSError, HTTPException):  # Its process was killed.
            status = None
        if status in (None, 403):  # Or the clock has jumped past the signature's time.
            self._enqueue(event, 0.02)
        elif status != 200:
            self.journal.write("raised", call=path, error=f"It answered {status} to {body}")
        self._count(-1)
