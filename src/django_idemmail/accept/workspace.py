"""The workspace that the WORKSPACE setting gives the backend's mail."""

from django_idemmail.conf import config, workspace_name
from django_idemmail.database import Busy, Database
from django_idemmail.exceptions import ConfigurationError
from django_idemmail.models import Workspace


def configured_id(db: Database) -> int | None:
    if (given := config().workspace) is None:
        return None
    try:
        name = workspace_name(given() if callable(given) else given)
    except ValueError as error:
        raise ConfigurationError(f"IDEMMAIL['WORKSPACE'] gave a wrong value. {error}") from None

    def find() -> int | None:
        return db.rows(Workspace).filter(name=name).values_list("pk", flat=True).first()

    def create() -> int:
        return db.rows(Workspace).get_or_create(name=name)[0].pk

    # Outside the caller's transaction: others would wait for a row made in it, and on SQLite
    # even a read there makes the caller's next write fail beside another writer.
    outside = db.outside_transaction()
    reader = outside if db.connection.vendor == "sqlite" else db
    try:
        return reader.read_even_if_stale(find) or outside.run(create)
    except Busy:
        return db.run(create)
