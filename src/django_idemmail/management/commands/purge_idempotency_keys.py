from argparse import ArgumentParser
from typing import Any

from django.core.management.base import CommandError
from django.db import reset_queries

from django_idemmail import monitoring, purge
from django_idemmail.database import Database
from django_idemmail.management.base import WritingCommand

_LARGEST_BATCH = 50_000


class Command(WritingCommand):
    help = (
        "Remove expired keys, expired content and history older than KEEP_HISTORY. "
        "Safe beside live traffic; run it hourly."
    )

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--dry-run", action="store_true", help="Count, and remove nothing.")
        parser.add_argument(
            "--batch-size",
            type=int,
            default=purge.BATCH_SIZE,
            help="Most rows in one transaction (default: %(default)s).",
        )

    def handle(
        self, *args: Any, dry_run: bool, batch_size: int, verbosity: int, **options: Any
    ) -> None:
        if not 0 < batch_size <= _LARGEST_BATCH:
            raise CommandError(f"--batch-size must be from 1 to {_LARGEST_BATCH}: {batch_size}")
        for cleanup in purge.cleanups(batch_size):
            if dry_run:
                outcome = f"{cleanup.rows.count():,} would be removed"
            else:
                count = self._do(cleanup, show_progress=verbosity > 0 and self.stdout.isatty())
                outcome = f"{count:,} removed"
            if verbosity:
                self.stdout.write(f"{cleanup.title}: {outcome}")
        if not dry_run:
            purge.erase_unused_parts()
            purge.delete_expired_suppressions()
        for warning in monitoring.attention(Database()).warnings().values():
            self.stderr.write(warning, self.style.WARNING)

    def _do(self, cleanup: purge.Cleanup, *, show_progress: bool) -> int:
        total = cleanup.rows.count() if show_progress else 0
        done, line = 0, ""
        try:
            for count in cleanup.batches():
                done += count
                reset_queries()  # With DEBUG, Django keeps every query.
                if total:
                    line = f"{cleanup.title}: {done:,} of {total:,} ({done / total:.0%})"
                    self.stdout.write(line, ending="\r")
                    self.stdout.flush()
        finally:
            if line:
                self.stdout.write(" " * len(line), ending="\r")
        return done
