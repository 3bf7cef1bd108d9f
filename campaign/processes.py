"""Children forked from a warm parent, which makes one cheap enough to kill at every step.

The parent has no threads and no open connections, so a child inherits nothing that is in use.
"""

import os
import signal
import time
import traceback
from contextlib import suppress
from io import StringIO

from django import db
from django.core.management import call_command

_HUNG_AFTER = 300
_REQUESTS_TO_END = (signal.SIGINT, signal.SIGTERM)


def manage(*arguments):
    with suppress(db.Error):  # Cron runs it again.
        call_command(*arguments, skip_checks=True, stdout=StringIO(), stderr=StringIO())


def disconnect():
    db.connections.close_all()
    if db.connection.vendor == "postgresql":
        db.connection.close_pool()


class Children:
    def __init__(self):
        self._alive = set()
        self.paused = []

    def fork(self, work):
        disconnect()
        # A child that is slow to start must not meet a signal with its parent's handlers.
        signal.pthread_sigmask(signal.SIG_BLOCK, _REQUESTS_TO_END)
        if pid := os.fork():
            self._alive.add(pid)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, _REQUESTS_TO_END)
            return pid
        try:
            signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent ends its children.
            signal.signal(signal.SIGTERM, signal.SIG_IGN)  # Only a worker heeds it, once it runs.
            signal.pthread_sigmask(signal.SIG_UNBLOCK, _REQUESTS_TO_END)
            work()
            os._exit(0)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)

    def wait(self, *pids, asking=None):
        """Until each has ended or is paused. `asking` is a signal to keep sending."""
        deadline = time.monotonic() + _HUNG_AFTER
        for pid in pids:
            while not (result := os.waitpid(pid, os.WNOHANG | os.WUNTRACED))[0]:
                if time.monotonic() > deadline:
                    raise TimeoutError(f"Process {pid} hangs.")
                if asking:
                    os.kill(pid, asking)
                time.sleep(0.02)
            if os.WIFSTOPPED(result[1]):
                self.paused.append(pid)
                continue
            self._alive.remove(pid)
            if (code := os.waitstatus_to_exitcode(result[1])) not in (0, -signal.SIGKILL):
                raise ChildProcessError(f"Process {pid} ended with {code}.")

    def run(self, *works):
        self.wait(*map(self.fork, works))

    def wake(self):
        paused, self.paused = self.paused, []
        for pid in paused:
            os.kill(pid, signal.SIGCONT)
        self.wait(*paused)

    def end_all(self):
        while self._alive:
            os.kill(pid := self._alive.pop(), signal.SIGKILL)
            os.waitpid(pid, 0)
