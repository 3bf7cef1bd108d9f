"""The workspace that the WORKSPACE setting gives the backend's mail."""

from contextlib import suppress
from functools import partial

from django_idemmail.conf import config, workspace_name
from django_idemmail.database import Busy, Database
from django_idemmail.exceptions import ConfigurationError
from django_idemmail.models import Workspace


def configured_name() -> str | None:
    if (given := config().workspace) is None:
        return None
    try:
        return workspace_name(given() if callable(given) else given)
    except ValueError as error:
        raise ConfigurationError(f"IDEMMAIL['WORKSPACE'] gave a wrong value. {error}") from None


def get_or_create(db: Database, name: str) -> int:
    return db.rows(Workspace).get_or_create(name=name)[0].pk


def id_of(name: str | None, db: Database, outside: Database) -> int | None:
    if name is None:
        return None

    def find() -> int | None:
        return db.rows(Workspace).filter(name=name).values_list("pk", flat=True).first()

    create = partial(get_or_create, db, name)
    # Outside the caller's transaction: others would wait for a row made in it, and on SQLite
    # even a read there makes the caller's next write fail beside another writer.
    if found := (outside if db.connection.vendor == "sqlite" else db).read_even_if_stale(find):
        return found
    if outside is not db:
        with suppress(Busy):
            return outside.run(create)
    return db.run(create)
