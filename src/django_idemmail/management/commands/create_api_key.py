from typing import Any

from django.core.exceptions import ValidationError
from django.core.management.base import CommandError, CommandParser
from django.utils.crypto import get_random_string

from django_idemmail.database import Database
from django_idemmail.management.base import WritingCommand
from django_idemmail.models import ApiKey, Scope, Workspace


class Command(WritingCommand):
    help = "Create a key for the HTTP API and print it. It cannot be shown again."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--workspace", required=True, help="Created if it does not exist.")
        parser.add_argument("--scope", choices=Scope.values, default=Scope.FULL.value)
        parser.add_argument("--name", help="Tells the key from the workspace's others.")

    def handle(self, *, workspace: str, scope: str, name: str | None, **options: Any) -> None:
        db = Database()
        name = (name or "").strip() or f"key-{get_random_string(8).lower()}"
        api_key = ApiKey(name=name, scope=scope)
        try:
            Workspace(name=workspace.strip()).clean_fields()
        except ValidationError as error:
            raise CommandError(f"--workspace: {' '.join(error.messages)}") from None
        try:
            api_key.clean_fields(["workspace"])
            api_key.workspace = db.rows(Workspace).get_or_create(name=workspace.strip())[0]
            api_key.validate_constraints()
        except ValidationError as error:
            raise CommandError(f"--name: {' '.join(error.messages)}") from None
        self.stdout.write(api_key.issue(using=db.alias))
