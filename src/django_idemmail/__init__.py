"""Django email that is safe to retry."""

from django_idemmail.keys.scope import idempotency_scope

__all__ = ["idempotency_scope"]
