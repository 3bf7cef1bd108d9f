"""A process brings a fault on itself at its n-th step: an SQL statement or a commit."""

import os
import signal
from dataclasses import dataclass
from enum import StrEnum

from django.db import connection
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.signals import connection_created

from campaign.faults.proxy import DatabaseProxy


class Blow(StrEnum):
    KILL = "kill -9"
    PAUSE = "pause past the lock"
    CUT = "database cut"
    OUTAGE = "database cut, then down"


SIGNALS = {Blow.KILL: signal.SIGKILL, Blow.PAUSE: signal.SIGSTOP}


def doubts(blow, connections):
    """A paused owner wakes and a cut connection is opened again, so neither excuses `unknown`."""
    return connections if blow in (Blow.KILL, Blow.OUTAGE) else 0


@dataclass
class Strike:
    blow: Blow
    step: int
    refusals: int = 0

    def during(self, work, journal, connections):
        self.arm(journal, connections)
        work()

    def arm(self, journal, connections):
        """Call in the child, before it has connected to the database.

        `connections` is how many it may have open to a service.
        """
        self._journal, self._connections = journal, connections
        self._remaining = self.step
        self._proxy = None if self.blow in SIGNALS else DatabaseProxy(connection)
        connection_created.connect(self._watch)
        commit = BaseDatabaseWrapper.commit
        BaseDatabaseWrapper.commit = lambda wrapper: self._around(
            lambda: commit(wrapper), "a commit", locked_before=True, locked_after=False
        )

    def _watch(self, connection, **kwargs):
        if self._statement not in connection.execute_wrappers:
            connection.execute_wrappers.append(self._statement)

    def _statement(self, execute, sql, params, many, context):
        wrapper = context["connection"]
        locked = not wrapper.autocommit
        # SQLite holds its lock until the returned rows have been read.
        unread = wrapper.vendor == "sqlite" and "RETURNING" in sql
        return self._around(
            lambda: execute(sql, params, many, context),
            "a statement",
            locked_before=locked,
            locked_after=locked or unread or sql.startswith("BEGIN"),
        )

    def _around(self, step, what, *, locked_before, locked_after):
        """A pause under a database lock would only stop everyone else until it ends."""
        if self._proxy:
            # Until the commit, a lost answer and a lost request come to the same.
            for executed in (False,) if locked_after else (False, True):
                if self._due(f"{'after' if executed else 'before'} {what}"):
                    self._proxy.cut_next_request(executed=executed, refusals=self.refusals)
            return step()
        if not (locked_before and self.blow is Blow.PAUSE) and self._due(f"before {what}"):
            os.kill(os.getpid(), SIGNALS[self.blow])
        result = step()
        if not locked_after and self._due(f"after {what}"):
            os.kill(os.getpid(), SIGNALS[self.blow])
        return result

    def _due(self, where):
        self._remaining -= 1
        if due := self._remaining == -1:
            self._journal.write("struck")
            self._journal.fault(
                f"{self.blow}: {where}", doubts=doubts(self.blow, self._connections), unseen=True
            )
        return due
