"""What all servers share: their record, and the choice of their faults."""

import ctypes
import os
import time

from campaign.faults.strikes import SIGNALS, Blow, doubts
from campaign.setups import Sight

LATE = "-late"
"""Ends the name of a letter whose first reply is late."""
IMPATIENT_TIMEOUT = 0.1
LATE_BY = 1  # Well past what a client with that timeout grants the final reply.
_OUTAGE_CHANCE, _OUTAGE_LENGTH = 0.003, 12


class Controls(ctypes.Structure):
    """Shared by the processes of a round."""

    _fields_ = [
        ("stormy", ctypes.c_bool),
        ("primary_down", ctypes.c_bool),
        ("events_due", ctypes.c_int),
        ("victim", ctypes.c_int),
        ("stage", ctypes.c_char * 8),
        ("spared", ctypes.c_int),
        ("blow", ctypes.c_char * 32),
    ]

    def aim_at_this_process(self, blow, stage, spared=0):
        """It first passes that stage `spared` times."""
        self.blow, self.stage, self.spared = blow.encode(), stage.encode(), spared
        self.victim = os.getpid()


class Script:
    """Its server calls it under a lock."""

    def __init__(self, controls, journal, random, connections, primary):
        self.controls, self.journal, self.random = controls, journal, random
        self._victims_connections, self._primary = connections, primary
        self._down_for = 0
        self._delayed = set()

    def receive(self, letter, recipients):
        self.journal.write("received", letter=letter, recipients=recipients, at=time.monotonic())
        if not self._primary:
            self.journal.saw(Sight.BACKUP)

    def strike(self, protocol, stage, *, in_doubt):
        """The blow to deal, if one is aimed here. `in_doubt` is about this connection's email."""
        controls = self.controls
        if not controls.victim or stage.encode() != controls.stage:
            return None
        controls.spared -= 1
        if controls.spared >= 0:
            return None
        victim, blow, controls.victim = controls.victim, Blow(controls.blow.decode()), 0
        at_risk = self._victims_connections - (not in_doubt)
        self.journal.fault(f"{blow}: at {protocol} {stage}", doubts=doubts(blow, at_risk))
        return lambda: os.kill(victim, SIGNALS[blow])

    def is_late(self, protocol, letter):
        if late := letter.endswith(LATE) and letter not in self._delayed:
            self._delayed.add(letter)
            self.journal.fault(f"{protocol} reply late", doubts=1)
        return late

    def is_down(self, protocol):
        if self._primary and self.controls.primary_down:
            return True
        if not self.controls.stormy:
            return False
        if not self._down_for and self.random.random() < _OUTAGE_CHANCE:
            self.journal.fault(f"{protocol} service down for a while")
            self._down_for = _OUTAGE_LENGTH
        if down := self._down_for > 0:
            self._down_for -= 1
        return down

    def weather(self, forecast):
        """One of `forecast`, whose entries begin with their chance, or None."""
        if self.controls.stormy:
            return next((one for chance, *one in forecast if self.random.random() < chance), None)
        return None
