"""The SMTP server. A client may write an envelope early, or right behind its last email's dot."""

import re
import threading
import time

from campaign.services.script import LATE_BY
from example_project.smtp_server import DROP, Fault, SMTPServer

BACKEND = "django_idemmail.transports.smtp.EmailBackend"
STAGES = ("MAIL", "RCPT", "DATA", "DOT")
_SUBJECT = re.compile(rb"^Subject: (\S+)", re.MULTILINE)
_STALE, _LOST = "stale", "lost"
_WEATHER = {
    "CONNECT": [(0.05, "421 busy", "SMTP 4xx"), (0.02, DROP, "SMTP connection cut before the dot")],
    **{
        stage: [
            (0.05 if stage == "RCPT" else 0.015, "451 try later", "SMTP 4xx"),
            (0.004, "421 closing", "SMTP 4xx"),
            (0.01, "550 no", "SMTP 5xx"),
            (0.005, DROP, "SMTP connection cut before the dot"),
        ]
        for stage in ("MAIL", "RCPT", "DATA")
    },
    "DOT": [
        (0.015, "451 try later", "SMTP 4xx"),
        (0.008, "554 no", "SMTP 5xx"),
        (0.030, _STALE, "SMTP connection gone stale"),
        (0.012, _LOST, "SMTP reply lost, email kept"),
        (0.004, DROP, "SMTP reply lost, email dropped"),
    ],
}


def start(script):
    return _MailServer(script).start().port


def _letter(data):
    found = _SUBJECT.search(data)
    return found[1].decode() if found else ""


class _Inbox:
    def __init__(self, script):
        self.script = script

    def append(self, received):
        self.script.receive(_letter(received.data), received.recipients)


class _MailServer(SMTPServer):
    def __init__(self, script):
        super().__init__()
        self.script, self.journal = script, script.journal
        self.received = _Inbox(script)
        self._current = threading.local()

    def _serve(self, session, admitted):
        self._current.session = session
        super()._serve(session, admitted)
        self._note_content(session.unread)  # All but the dot.

    def _note_content(self, data):
        if letter := _letter(data):
            self.journal.write("content", letter=letter)

    def take_fault(self, stage, subject):
        if stage == "DOT":
            self._note_content(subject)
        # Replies wait until the client's write has been read, so the last dot's may be among them.
        unanswered = stage == "DOT" or "250 queued" in self._current.session.replies
        with self._lock:
            if blow := self.script.strike("SMTP", stage, in_doubt=unanswered):
                return _fault(before=blow)
            if stage == "DOT" and self.script.is_late("SMTP", _letter(subject)):
                return _fault(before=lambda: time.sleep(LATE_BY))
            if stage in ("CONNECT", "MAIL") and self.script.is_down("SMTP"):
                return _fault("421 down")
            return self._weather(stage)

    def _weather(self, stage):
        if not (weather := self.script.weather(_WEATHER.get(stage, ()))):
            return None
        reply, kind = weather
        self.journal.fault(kind, doubts=int(stage == "DOT" and reply in (_LOST, DROP)))
        if reply == _STALE:
            return _fault(DROP, True, lambda: self._current.session.replies.append("250 queued"))
        return _fault(DROP, True) if reply == _LOST else _fault(reply)


def _fault(reply=None, keep=False, before=None):
    return Fault(stage="", reply=reply, times=1, matching="", keep=keep, before=before)
