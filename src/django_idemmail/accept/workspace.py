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
        self._id: int | None = None
        self._was_unreadable = self._was_locked = False

    @cached_property
    def name(self) -> str | None:
        if (given := config().workspace) is None:
            return None
        try:
            return workspace_name(given() if callable(given) else given)
        except ValueError as error:
            raise ConfigurationError(f"IDEMMAIL['WORKSPACE'] gave a wrong value. {error}") from None

    def id(self, *, needed: bool = True) -> int | None:
        """Mail that can go without it does not wait for a lock that has timed out before."""
        if self._id is None and self.name is not None:
            self._id = self._find(self.name) or self._create(self.name, needed)
        return self._id

    def _find(self, name: str) -> int | None:
        def read(db: Database) -> int | None:
            ids = db.rows(Workspace).filter(name=name).values_list("pk", flat=True)
            return db.read_even_if_stale(ids.first)

        if self._db.connection.vendor != "sqlite":
            return read(self._db)
        try:  # A read in the caller's transaction would make its next write fail beside a writer.
            return read(self._outside)
        except Busy:
            if self._was_unreadable:
                raise
        self._was_unreadable = True  # Keys and suppressions need the id, so it gets a second wait.
        return read(Database(self._db.alias).outside_transaction())

    def _create(self, name: str, needed: bool) -> int:
        create = partial(get_or_create, self._db, name)
        if self._outside is not self._db:  # Others would wait for a row made in the transaction.
            with suppress(Busy):
                return self._outside.run(create)
        briefly, self._was_locked = self._was_locked and not needed, True
        with sqlite.impatient(self._db.connection) if briefly else nullcontext():
            return self._db.run(create)
