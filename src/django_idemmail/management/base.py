from typing import Any

from django.core.management.base import BaseCommand

from django_idemmail.database import Database


class WritingCommand(BaseCommand):
    """Its work is committed even where the project has switched AUTOCOMMIT off."""

    def execute(self, *args: Any, **options: Any) -> Any:
        with Database().with_autocommit():
            return super().execute(*args, **options)
