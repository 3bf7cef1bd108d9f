"""The shapes that every route of Frontmail's protocol shares."""

from typing import Any

from django.db.models import Q

from django_idemmail.accept.requests import Dialect
from django_idemmail.api import wire
from django_idemmail.api.errors import ApiError, Cause
from django_idemmail.api.views import Answer, ProtocolViewSet
from django_idemmail.models import Email, Source, Status

# "unknown" is not one of Frontmail's, but each of those would be a guess.
_NAMES = {
    Status.SCHEDULED.value: "queued",
    Status.HELD.value: "held_service_error",
    Status.CANCELED.value: "discarded",
}
_STATUS_NAMES = {status: _NAMES.get(status, status) for status in Status.values}
STATUSES = {
    name: Q(status__in=[status for status, shown in _STATUS_NAMES.items() if shown == name])
    for name in _STATUS_NAMES.values()
}


def identity(email: Email) -> dict[str, Any]:
    return {"message_id": f"msg_{email.pk.hex}", "status": _STATUS_NAMES[email.status]}


def _accepted(email: Email) -> bytes:
    # Only a public key would need the token, and there are none; typed clients expect the field.
    return wire.dumps(identity(email) | {"status_token": f"st_{email.pk.hex}"})


def envelope(error: ApiError) -> dict[str, Any]:
    details = dict(error.details)
    if error.cause is Cause.INVALID:
        details["problems"] = error.problems
    return {"error": {"code": error.cause.code, "message": str(error), "details": details}}


class FrontmailViewSet(ProtocolViewSet):
    dialect = Dialect(Source.FRONTMAIL, _accepted, refuses_differences=True)

    def refusal(self, error: ApiError) -> Answer:
        return Answer(envelope(error), error.cause.frontmail_status)
