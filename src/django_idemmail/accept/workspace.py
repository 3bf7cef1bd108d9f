"""The workspace that the WORKSPACE setting gives the backend's mail."""

from contextlib import nullcontext, suppress
from functools import partial

from django.utils.functional import cached_property

from django_idemmail.conf import config, workspace_name
from django_idemmail.database import Busy, Database, sqlite
from django_idemmail.exceptions import ConfigurationError
from django_idemmail.models import Workspace


def get_or_create(db: Database, name: str) -> int:
    return db.rows(Workspace).get_or_create(name=name)[0].pk


class Configured:
    """It is looked up once for a call. After an error, the next message tries again."""

    def __init__(self, db: Database, outside: Database) -> None:
        self._db, self._outside = db, outside
        self._has_waited = False

    @cached_property
    def name(self) -> str | None:
        if (given := config().workspace) is None:
            return None
        try:
            return workspace_name(given() if callable(given) else given)
        except ValueError as error:
            raise ConfigurationError(f"IDEMMAIL['WORKSPACE'] gave a wrong value. {error}") from None

    @cached_property
    def id(self) -> int | None:
        return None if self.name is None else self._find(self.name) or self._create(self.name)

    def _find(self, name: str) -> int | None:
        # On SQLite, a read in the caller's transaction makes its next write fail beside a writer.
        reader = self._outside if self._db.connection.vendor == "sqlite" else self._db

        def find() -> int | None:
            return reader.rows(Workspace).filter(name=name).values_list("pk", flat=True).first()

        with suppress(Busy):  # Keys and suppressions need the id, so it is worth another wait.
            return reader.read_even_if_stale(find)
        return None

    def _create(self, name: str) -> int:
        create = partial(get_or_create, self._db, name)
        if self._outside is not self._db:  # Others would wait for a row made in the transaction.
            with suppress(Busy):
                return self._outside.run(create)
        with sqlite.impatient(self._db.connection) if self._has_waited else nullcontext():
            self._has_waited = True
            return self._db.run(create)
