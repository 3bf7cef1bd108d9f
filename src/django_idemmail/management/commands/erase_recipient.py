import json
from argparse import ArgumentParser
from typing import Any

from django.core.management.base import CommandError
from django.core.serializers.json import DjangoJSONEncoder

from django_idemmail import erase
from django_idemmail.management.base import WritingCommand
from django_idemmail.message.mentions import Mentions


class Command(WritingCommand):
    help = (
        "Remove an address, and the mail that was for it alone, from every table. "
        "Keys keep working, and other recipients still get their mail."
    )

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("address", help="Such as ann@example.com, in any letter case.")
        parser.add_argument(
            "--dry-run", action="store_true", help="Print what is held as JSON, and change nothing."
        )
        parser.add_argument(
            "--no-input",
            "--noinput",
            action="store_false",
            dest="interactive",
            help="Do not ask first.",
        )

    def handle(
        self, *args: Any, address: str, dry_run: bool, interactive: bool, **options: Any
    ) -> None:
        try:
            mentions = Mentions(address)
        except ValueError as error:
            raise CommandError(str(error)) from None
        if dry_run:
            report = {"address": mentions.address, "held": erase.held(mentions)}
            self.stdout.write(json.dumps(report, cls=DjangoJSONEncoder, indent=2))
            return
        if interactive:
            self._confirm(mentions.address)
        counts, left = erase.erase(mentions)
        if options["verbosity"]:
            for model, count in counts.items():
                self.stdout.write(f"{model}: erased from {count:,}")
            if not (counts or left):
                self.stdout.write("Nothing is held about this address.")
        if left:
            raise CommandError("\n".join([*left, "The rest is erased. Run this again later."]))

    def _confirm(self, address: str) -> None:
        try:
            answer = input(f"Erase {address} and its mail? This cannot be undone. Type 'yes': ")
        except EOFError:
            raise CommandError("Nothing was erased. To run unasked, give --no-input.") from None
        if answer.strip().lower() not in ("y", "yes"):
            raise CommandError("Nothing was erased.")
