"""The shapes that every route of Frontmail's protocol shares."""

from typing import Any

from django_idemmail.api import statuses, wire
from django_idemmail.api.errors import ApiError, Cause
from django_idemmail.api.sending import Protocol
from django_idemmail.api.views import Answer, ProtocolViewSet
from django_idemmail.models import Email, Source


def identity(email: Email) -> dict[str, Any]:
    return {"message_id": f"msg_{email.pk.hex}", "status": statuses.in_frontmail(email)}


def status_token(email: Email) -> str:
    """Only a public key would need it, and there are none; typed clients expect the field."""
    return f"st_{email.pk.hex}"


def _accepted(email: Email) -> bytes:
    return wire.dumps(identity(email) | {"status_token": status_token(email)})


def envelope(error: ApiError) -> dict[str, Any]:
    details = dict(error.details)
    if error.cause is Cause.INVALID:
        details["problems"] = error.problems
    return {"error": {"code": error.cause.code, "message": str(error), "details": details}}


class FrontmailViewSet(ProtocolViewSet):
    protocol = Protocol(Source.FRONTMAIL, _accepted, refuses_differences=True)

    def refusal(self, error: ApiError) -> Answer:
        return Answer(envelope(error), error.cause.frontmail_status)
