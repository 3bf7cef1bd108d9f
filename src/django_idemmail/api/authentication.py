import logging

from django.db import Error
from django.http import HttpRequest

from django_idemmail import clock
from django_idemmail.api.errors import ApiError, Cause
from django_idemmail.database import Database
from django_idemmail.models import ApiKey
from django_idemmail.models.api_key import hash_secret

logger = logging.getLogger("django_idemmail")


def authenticate(db: Database, request: HttpRequest) -> ApiKey:
    """Asks the database every time, so that a revocation holds from the next request on."""
    scheme, _, secret = request.META.get("HTTP_AUTHORIZATION", "").strip().partition(" ")
    if scheme.lower() != "bearer" or not secret:
        if "HTTP_X_FRONTMAIL_PUBLIC_KEY" in request.META:
            raise ApiError(Cause.PUBLIC_KEY, "There are no public keys: use a private API key.")
        raise ApiError(Cause.NO_API_KEY, "API key required")
    live = db.rows(ApiKey).filter(secret_hash=hash_secret(secret.strip()), revoked_at=None)
    found = db.read(lambda: list(live.select_related("workspace")))
    if not found:
        raise ApiError(Cause.WRONG_API_KEY, "Invalid API key")
    (api_key,) = found
    if api_key.last_used_at is None or clock.since(api_key.last_used_at) > clock.MINUTE:
        try:
            db.run(lambda: live.update(last_used_at=clock.now()))
        except Error as error:
            logger.warning("The use of an API key could not be noted: %s", error)
    return api_key
