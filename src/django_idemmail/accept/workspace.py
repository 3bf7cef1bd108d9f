"""The workspace that the WORKSPACE setting gives the backend's mail."""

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


def id_of(db: Database, name: str | None) -> int | None:
    if name is None:
        return None

    def find() -> int | None:
        return db.rows(Workspace).filter(name=name).values_list("pk", flat=True).first()

    create = partial(get_or_create, db, name)
    # Outside the caller's transaction: others would wait for a row made in it, and on SQLite
    # even a read there makes the caller's next write fail beside another writer.
    outside = db.outside_transaction()
    reader = outside if db.connection.vendor == "sqlite" else db
    try:
        return reader.read_even_if_stale(find) or outside.run(create)
    except Busy:
        return db.run(create)
