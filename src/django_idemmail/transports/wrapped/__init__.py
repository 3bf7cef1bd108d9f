"""Any Django backend as a service."""

from django_idemmail.transports.wrapped.backend import WrappedBackend, supports_of

__all__ = ["WrappedBackend", "supports_of"]
