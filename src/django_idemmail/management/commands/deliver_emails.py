import logging
import signal
import threading
import time
from argparse import ArgumentParser, ArgumentTypeError
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from django.core.management.base import BaseCommand
from django.db import reset_queries

from django_idemmail.database import STORE_ERRORS
from django_idemmail.delivery import queue
from django_idemmail.models import Email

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
        self.stopping = False
        with self._stop_on_signal():
            if not loop:
                return self._deliver()
            while not self.stopping:
                try:
                    self._deliver()
                except STORE_ERRORS as error:
                    logger.warning("Waiting for the database: %s", error)
                wake_at = time.monotonic() + interval
                while not self.stopping and time.monotonic() < wake_at:
                    time.sleep(min(interval, 0.1))

    def _deliver(self) -> None:
        counts: Counter[str] = Counter()

        def count(email: Email) -> None:
            counts[str(email.status)] += 1
            if counts.total() % 100 == 1:
                reset_queries()  # With DEBUG, Django keeps every query, bodies and all.

        queue.deliver_due(should_stop=lambda: self.stopping, on_finish=count)
        if counts and self.verbosity:  # Silence when idle, since cron mails any output.
            self.stdout.write(", ".join(f"{n} {status}" for status, n in sorted(counts.items())))

    @contextmanager
    def _stop_on_signal(self) -> Iterator[None]:
        """Let attempts under way finish: cutting one short would leave it `unknown`."""

        def stop(*args: Any) -> None:
            self.stopping = True

        on_main_thread = threading.current_thread() is threading.main_thread()
        numbers = (signal.SIGTERM, signal.SIGINT) if on_main_thread else ()
        previous = {number: signal.signal(number, stop) for number in numbers}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)
