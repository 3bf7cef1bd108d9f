"""The SMTP server, in a process of its own. It is the witness, and a source of faults."""

import ctypes
import os
import re
import signal
import threading
import time
from multiprocessing import RawValue

from campaign.faults.strikes import SIGNALS, Blow, doubts
from example_project.smtp_server import DROP, Fault, SMTPServer

STAGES = ("MAIL", "RCPT", "DATA", "DOT")
IMPATIENT_TIMEOUT = 0.1
_LATE_BY = 1  # Well past what a client with that timeout grants the final reply.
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
_OUTAGE_CHANCE, _OUTAGE_LENGTH = 0.003, 12


class Controls(ctypes.Structure):
    """Shared with the other processes of a round."""

    _fields_ = [
        ("port", ctypes.c_int),
        ("stormy", ctypes.c_bool),
        ("late", ctypes.c_bool),
        ("victim", ctypes.c_int),
        ("stage", ctypes.c_char * 8),
        ("blow", ctypes.c_char * 32),
    ]

    def aim_at_this_process(self, blow, stage):
        self.blow, self.stage, self.victim = blow.encode(), stage.encode(), os.getpid()


class _Inbox:
    def __init__(self, journal):
        self.journal = journal

    def append(self, received):
        letter = _SUBJECT.search(received.data)[1].decode()
        self.journal.write("received", letter=letter, recipients=received.recipients)


class _MailServer(SMTPServer):
    def __init__(self, controls, journal, random, connections):
        super().__init__()
        self.controls, self.journal, self.random = controls, journal, random
        self.received = _Inbox(journal)
        self._victims_connections = connections
        self._down_for = 0
        self._current = threading.local()

    def _serve(self, session, admitted):
        # A client that has given up may be gone before its dot is read.
        self._current.session, self._current.late = session, self.controls.late
        super()._serve(session, admitted)
        self._note_content(session.unread)  # All but the dot.

    def _note_content(self, data):
        if found := _SUBJECT.search(data):
            self.journal.write("content", letter=found[1].decode())

    def take_fault(self, stage, subject):
        if stage == "DOT":
            self._note_content(subject)
        with self._lock:
            if self.controls.victim and stage.encode() == self.controls.stage:
                return self._strike(stage)
            if self._current.late and stage == "DOT":
                self.journal.fault("SMTP reply late", doubts=1)
                return _fault(before=lambda: time.sleep(_LATE_BY))
            return self._weather(stage) if self.controls.stormy else None

    def _strike(self, stage):
        victim, blow = self.controls.victim, Blow(self.controls.blow.decode())
        self.controls.victim = 0
        # Before the dot, only the victim's other connections can be in doubt.
        at_risk = self._victims_connections - (stage != "DOT")
        self.journal.fault(f"{blow}: at SMTP {stage}", doubts=doubts(blow, at_risk))
        return _fault(before=lambda: os.kill(victim, SIGNALS[blow]))

    def _weather(self, stage):
        if stage == "MAIL" and not self._down_for and self.random.random() < _OUTAGE_CHANCE:
            self.journal.fault("SMTP service down for a while")
            self._down_for = _OUTAGE_LENGTH
        if self._down_for and stage in ("CONNECT", "MAIL"):
            self._down_for -= 1
            return _fault("421 down")
        for chance, reply, kind in _WEATHER.get(stage, ()):
            if self.random.random() < chance:
                self.journal.fault(kind, doubts=int(stage == "DOT" and reply in (_LOST, DROP)))
                if reply == _STALE:
                    return _fault(DROP, True, self._accept_before_closing)
                return _fault(DROP, True) if reply == _LOST else _fault(reply)
        return None

    def _accept_before_closing(self):
        self._current.session.socket.sendall(b"250 queued\r\n")


def _fault(reply=None, keep=False, before=None):
    return Fault(stage="", reply=reply, times=1, matching="", keep=keep, before=before)


def start(children, journal, random, connections):
    """`connections` is how many a process that is struck may have open."""
    controls = RawValue(Controls)

    def serve():
        controls.port = _MailServer(controls, journal, random, connections).start().port
        while True:
            signal.pause()

    children.fork(serve)
    while not controls.port:
        time.sleep(0.001)
    return controls
