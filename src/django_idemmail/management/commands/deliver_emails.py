import logging
import signal
import threading
import time
from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from django.core.management.base import BaseCommand
from django.db import Error

from django_idemmail.database import Database
from django_idemmail.delivery.queue import Pass

logger = logging.getLogger("django_idemmail")


def _seconds(text: str) -> float:
    if not 0 < (value := float(text)) <= 3600:
        raise ArgumentTypeError("use more than 0 and at most 3600 seconds")
    return value


class Command(BaseCommand):
    help = "Deliver the email that is due: one pass for cron, or for ever with --loop."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--loop", action="store_true", help="Run until SIGTERM or SIGINT.")
        parser.add_argument(
            "--interval",
            type=_seconds,
            default=1.0,
            help="With --loop, seconds between looks at an empty queue (default: 1).",
        )

    def handle(
        self, *args: Any, loop: bool, interval: float, verbosity: int, **options: Any
    ) -> None:
        self.verbosity = verbosity
        self.stop = threading.Event()
        Database().beyond_rollback(partial(self._run, loop, interval))

    def _run(self, loop: bool, interval: float) -> None:
        with self._stop_on_signal():
            if not loop:
                return self._deliver()
            while not self.stop.is_set():
                try:
                    self._deliver()
                except Error as error:
                    logger.warning("Waiting for the database: %s", error)
                except Exception:
                    logger.exception("An email stays queued, as its attempt met an error.")
                wake_at = time.monotonic() + interval
                # Not `stop.wait()`: the signal's handler would need the lock that this holds.
                while not self.stop.is_set() and time.monotonic() < wake_at:
                    time.sleep(min(interval, 0.1))

    def _deliver(self) -> None:
        one_pass = Pass(attended=False, stop=self.stop)
        one_pass.deliver_due()
        counts = [f"{count} {status}" for status, count in sorted(one_pass.counts.items()) if count]
        if counts and self.verbosity:  # Silence when idle, since cron mails any output.
            self.stdout.write(", ".join(counts))

    @contextmanager
    def _stop_on_signal(self) -> Iterator[None]:
        """Let attempts under way finish: cutting one short would leave it `unknown`."""

        def stop(*args: Any) -> None:
            self.stop.set()

        on_main_thread = threading.current_thread() is threading.main_thread()
        numbers = (signal.SIGTERM, signal.SIGINT) if on_main_thread else ()
        previous = {number: signal.signal(number, stop) for number in numbers}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)
