"""An HTTP provider. One that takes keys answers a repeat from memory, for a day."""

import threading
import time
from dataclasses import dataclass
from uuid import uuid4

from campaign.services.events import Reporter
from campaign.services.script import LATE_BY
from campaign.setups import Sight
from tests.providers.server import Provider, drop, page

STAGES = ("request", "reply")
_KEY_WINDOW = 86_400
_AT_THE_DOOR = [
    (0.015, drop, "HTTP reply lost, email dropped"),
    (0.015, page(502), "HTTP 5xx, email dropped"),
]
_ONCE_TAKEN = [
    (0.03, drop, "HTTP reply lost, email kept"),
    (0.02, page(500), "HTTP 5xx, email kept"),
]
_THROTTLED, _REJECTED, _STALE = 0.04, 0.01, 0.02


def start(script, dialect, webhook_port):
    server = Provider()
    reporter = webhook_port and Reporter(script, dialect, webhook_port)
    server.otherwise = _Desk(script, dialect, reporter).answer
    return server.__enter__().server_port


@dataclass
class _Taken:
    id: str
    body: bytes
    at: float
    busy_for: float


class _Desk:
    def __init__(self, script, dialect, reporter):
        self.script, self.journal = script, script.journal
        self.dialect, self.reporter = dialect, reporter
        self._by_key = {}
        self._lock = threading.Lock()

    def answer(self, handler):
        request = handler.received
        submission = self.dialect.read(request.json)  # One that was cut short ends here.
        self.journal.write("content", letter=submission.letter)
        before_reply = []
        with self._lock:
            reply = self._turn_away() or self._process(request, submission, before_reply)
            if stale := self.script.weather([(_STALE, "HTTP connection gone stale")]):
                self.journal.fault(*stale, doubts=1, unseen=True)
        for step in before_reply:
            step()
        reply(handler)
        handler.close_connection |= bool(stale)

    def _turn_away(self):
        """Before any key is looked at."""
        if blow := self.script.strike("HTTP", "request", in_doubt=True):
            blow()
            return drop
        if self.script.is_down("HTTP"):
            return self.dialect.unavailable
        throttled = [(_THROTTLED, self.dialect.throttled, "HTTP 429")]
        return self._weather(throttled, doubts=0) or self._weather(_AT_THE_DOOR, doubts=1)

    def _process(self, request, submission, before_reply):
        dialect = self.dialect
        taken = self._by_key.get(request.key)
        if taken and time.time() < taken.at + _KEY_WINDOW:
            if taken.body != request.body:
                self.journal.write("raised", call=submission.letter, error="Its repeat differs.")
                return dialect.conflict
            if time.time() < taken.at + taken.busy_for:
                return dialect.in_progress
            self.journal.saw(Sight.REPEAT)
        elif rejected := self._weather([(_REJECTED, dialect.rejected, "HTTP 4xx")], doubts=0):
            self.journal.write("rejected", email_id=submission.email_id)
            return rejected
        else:
            taken = self._take(request, submission, before_reply)
        if blow := self.script.strike("HTTP", "reply", in_doubt=True):
            before_reply.append(blow)
        return self._weather(_ONCE_TAKEN, doubts=1) or dialect.accepted(taken.id, submission)

    def _take(self, request, submission, before_reply):
        late = self.script.is_late("HTTP", submission.letter)
        taken = _Taken(str(uuid4()), request.body, time.time(), LATE_BY * late)
        if self.dialect.takes_keys and request.key:
            self._by_key[request.key] = taken
        self.script.receive(submission.letter, submission.recipients)
        if self.reporter:
            before_reply += self.reporter.report(taken.id, submission)
        if late:
            before_reply.append(lambda: time.sleep(LATE_BY))
        return taken

    def _weather(self, forecast, *, doubts):
        if not (weather := self.script.weather(forecast)):
            return None
        reply, kind = weather
        self.journal.fault(kind, doubts=doubts)
        return reply
