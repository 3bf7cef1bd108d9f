"""The HTTP API, in Emailit's and Frontmail's protocols, and `idempotent` for your own views."""

from django_idemmail.api.decorator import idempotent

__all__ = ["idempotent"]
