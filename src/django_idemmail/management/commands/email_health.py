import json
from argparse import ArgumentParser
from collections.abc import Iterator
from dataclasses import asdict
from datetime import datetime
from typing import Any

from django.core.management.base import BaseCommand, CommandError
from django.core.serializers.json import DjangoJSONEncoder
from django.db import Error

from django_idemmail import monitoring
from django_idemmail.database import Database


class Command(BaseCommand):
    help = (
        "Print the health of outgoing email. Exits with 1 if mail is overdue or unknown, or "
        "if none gets through, and with 2 if the database cannot be read."
    )

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--json", action="store_true", help="Print one JSON object.")

    def handle(self, *args: Any, **options: Any) -> None:
        try:
            report = monitoring.report(Database())
        except Error as error:
            raise CommandError(f"The database cannot be read: {error}", returncode=2) from error
        warnings = report.warnings()
        if options["json"]:
            self.stdout.write(json.dumps(_as_dict(report, ok=not warnings), cls=DjangoJSONEncoder))
        else:
            self.stdout.write("\n".join(_as_lines(report)))
        if warnings:
            raise CommandError(" ".join(warnings.values()))


def _as_dict(report: monitoring.Health, *, ok: bool) -> dict[str, Any]:
    figures = asdict(report)
    for service in figures["services"]:
        service["stuck"] = bool(service["stuck"])
        for name in ("last_success", "last_failure"):
            service[name] = service[name] and service[name].astimezone()
    return {
        "ok": ok,
        **figures.pop("attention"),
        "sent": report.sent,
        "failed": report.failed,
        "bounce_rate": report.bounce_rate,
        "complaint_rate": report.complaint_rate,
        **figures,
    }


def _as_lines(report: monitoring.Health) -> Iterator[str]:
    yield (
        f"Now: {report.attention.overdue} overdue, {report.attention.unknown} unknown, "
        f"{report.held} held, {report.queued} queued"
    )
    yield (
        f"Last {monitoring.DAYS} days: {report.sent} sent, {report.failed} failed, "
        f"{report.duplicates_prevented} duplicates prevented"
    )
    if report.reported:
        yield (
            f"Of those sent: {report.bounced} bounced ({report.bounce_rate:.2%}), "
            f"{report.complained} complained ({report.complaint_rate:.2%})"
        )
    for service in report.services:
        line = f"Service {service.name}: {service.state}"
        if service.held:
            line += f", {service.held} held"
        if service.last_success:
            line += f", last success {_time(service.last_success)}"
        if service.last_failure:
            # Quoted, so that a server's reply can neither add lines nor steer the terminal.
            line += f", last failure {_time(service.last_failure)} {service.reason!r}"
        yield line


def _time(moment: datetime) -> str:
    return moment.astimezone().isoformat(timespec="seconds")
