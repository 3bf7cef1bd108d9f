"""Who is calling. Plain SQL: the ORM would take a third of a replay's time to compile it."""

import logging
from dataclasses import dataclass
from uuid import UUID

from django.db import Error
from django.http import HttpRequest

from django_idemmail import clock
from django_idemmail.accept import allowance
from django_idemmail.api.errors import ApiError, Cause
from django_idemmail.database import Database, sql
from django_idemmail.models import ApiKey, Workspace
from django_idemmail.models.api_key import hash_secret

logger = logging.getLogger("django_idemmail")

_CALLER = f"""
    SELECT k.id, k.name, k.scope, k.sending_domain_id, k.last_used_at > %s, {allowance.COLUMNS}
    FROM {ApiKey._meta.db_table} k JOIN {Workspace._meta.db_table} w ON w.id = k.workspace_id
    WHERE k.secret_hash = %s AND k.revoked_at IS NULL
"""


@dataclass(frozen=True, slots=True)
class Caller:
    """An API key that is in force."""

    key_id: UUID
    key_name: str
    scope: str
    sending_domain_id: UUID | None
    workspace: Workspace


def authenticate(db: Database, request: HttpRequest) -> Caller:
    """Asks the database every time, so that a revocation holds from the next request on."""
    secret_hash = hash_secret(_secret(request))

    def find() -> list[tuple]:
        connection = db.connection
        lately = sql.adapt(connection, ApiKey, "last_used_at", clock.after(-clock.MINUTE))
        return sql.fetch(connection, sql.Statement(_CALLER, [lately, secret_hash]))

    if not (found := db.read(find)):
        raise ApiError(Cause.WRONG_API_KEY, "Invalid API key")
    key_id, name, scope, domain_id, used_lately, *limits = found[0]
    key_id, domain_id = (ApiKey._meta.pk.to_python(one) for one in (key_id, domain_id))
    if not used_lately:
        _note_use(db, key_id)
    return Caller(key_id, name, scope, domain_id, allowance.workspace_from(db, limits))


def _secret(request: HttpRequest) -> str:
    scheme, _, secret = request.META.get("HTTP_AUTHORIZATION", "").strip().partition(" ")
    if scheme.lower() == "bearer" and secret:
        return str(secret.strip())
    if "HTTP_X_FRONTMAIL_PUBLIC_KEY" in request.META:
        raise ApiError(Cause.PUBLIC_KEY, "There are no public keys: use a private API key.")
    raise ApiError(Cause.NO_API_KEY, "API key required")


def _note_use(db: Database, key_id: UUID) -> None:
    try:
        db.run(lambda: db.rows(ApiKey).filter(pk=key_id).update(last_used_at=clock.now()))
    except Error as error:
        logger.warning("The use of an API key could not be noted: %s", error)
