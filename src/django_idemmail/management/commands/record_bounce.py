import sys
from collections.abc import Iterator
from typing import Any

from django.core.management.base import CommandError, CommandParser
from django.db import Error
from django.utils.encoding import force_bytes

from django_idemmail.management.base import WritingCommand
from django_idemmail.tracking.bounces import LARGEST_REPORT, NoReport, read_report
from django_idemmail.tracking.recording import record

# A mail server that pipes a report to a command tries again later after this status.
_TRY_LATER = 75


class Command(WritingCommand):
    help = "Record delivery reports (RFC 3464) in history: one in each file, or on standard input."
    requires_system_checks: list[str] = []  # It runs once for each bounce.
    stealth_options = ("stdin",)

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("files", nargs="*", metavar="FILE", help="- is standard input.")

    def handle(self, *, files: list[str], verbosity: int, **options: Any) -> None:
        unread = []
        for path in map(str, files or ["-"]):
            name = "Standard input" if path == "-" else path
            try:
                lines = list(_record(_read(path, options.get("stdin", sys.stdin))))
            except NoReport as why:
                lines = [f"Nothing recorded. {why}"]
            except OSError as error:
                unread.append(f"{name}: {error.strerror or error}.")
                continue
            except Error as error:
                why_not = f"{name} was not recorded: {error}"
                raise CommandError(why_not, returncode=_TRY_LATER) from error
            for line in lines if verbosity else ():
                # A report's own text must not steer the terminal.
                self.stdout.write("".join(c if c.isprintable() else "?" for c in f"{name}: {line}"))
        if unread:
            raise CommandError(" ".join(unread))


def _read(path: str, stdin: Any) -> bytes:
    if path == "-":
        data = getattr(stdin, "buffer", stdin).read(LARGEST_REPORT + 1)
    else:
        with open(path, "rb") as file:
            data = file.read(LARGEST_REPORT + 1)
    if len(data) > LARGEST_REPORT:
        raise OSError(f"A report may have at most {LARGEST_REPORT >> 20} MB")
    return force_bytes(data)


def _record(data: bytes) -> Iterator[str]:
    recipients = read_report(data)
    emails = iter(record([event for events in recipients for event in events]))
    for events in recipients:
        matches = [(event, email) for event in events if (email := next(emails))]
        if not matches:
            first = events[0]
            yield f"Nothing recorded. No one email {first.message_id} went to {first.recipient}."
            continue
        event, email = matches[0]
        outcome = event.outcome or "passed on"
        yield f"{event.recipient} {outcome}, in email {email.pk}. {event.reason}".strip()
