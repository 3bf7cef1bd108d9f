"""One entry of SERVICES, and how its backend is built."""

import os
import socket
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import django
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.core.mail.backends.smtp import EmailBackend as DjangoSMTPBackend
from django.utils.functional import cached_property

from django_idemmail import private
from django_idemmail.conf import Rate, duration_option
from django_idemmail.exceptions import ConfigurationError, is_interruption
from django_idemmail.transports.base import Supports, Transport
from django_idemmail.transports.wrapped import WrappedBackend, supports_of


def configured_mailers() -> Mapping[str, Mapping[str, Any]] | None:
    return getattr(settings, "MAILERS", None) if django.VERSION >= (6, 1) else None


@dataclass(frozen=True, repr=False, eq=False)  # No repr: options hold passwords.
class Service:
    name: str
    backend_class: type
    options: Mapping[str, Any]
    key_header: str = ""
    pace: Rate | None = None
    look_up_options: Callable[[], Mapping[str, Any]] | None = None
    """Those of one account. They may change, so they are read again for each run."""

    # What the caller's own connection adds.
    ad_hoc_options: frozenset[str] = frozenset()
    attributes: Mapping[str, Any] = field(default_factory=dict)
    open_backend: Any = None

    @cached_property
    def supports(self) -> Supports:
        supports = supports_of(self.backend_class).with_key_header(self.key_header)
        return replace(supports, threads=False) if self.open_backend else supports

    def transport(self) -> Transport:
        """Raises `ImproperlyConfigured` for what could send no email at all."""
        if self.open_backend:
            return WrappedBackend(self.open_backend, key_header=self.key_header, borrowed=True)
        if not self.supports.threads:
            return WrappedBackend(self._checked(), key_header=self.key_header)
        return self._checked() if self.look_up_options else self._shared

    @cached_property
    def _shared(self) -> Transport:
        return self._checked()

    def _checked(self) -> Any:
        backend = self.build()
        if isinstance(backend, DjangoSMTPBackend):
            self._check_smtp(backend)
        elif self.key_header:
            raise self._error("KEY_HEADER is only for SMTP services.")
        return backend

    def build(self) -> Any:
        """A backend of the caller's own."""
        try:
            backend = self.backend_class(**self._arguments())
        except Exception as error:
            if isinstance(error, ImproperlyConfigured) or is_interruption(error):
                raise
            raise self._error(f"{type(error).__name__}: {error}") from error
        for name, value in self.attributes.items():
            setattr(backend, name, value)
        return backend

    def _arguments(self) -> dict[str, Any]:
        options = {**(self.look_up_options() if self.look_up_options else {}), **self.options}
        # A silent backend would hide the very errors that decide an email's fate.
        options.pop("fail_silently", None)
        if self.key_header and self.supports.threads and self.supports.mime:
            options["key_header"] = self.key_header
        if django.VERSION >= (6, 1):
            # Under MAILERS, an alias stops a backend from reading the EMAIL_* settings.
            options["alias"] = self.name if configured_mailers() is not None else None
            if self.ad_hoc_options:
                options[private.IGNORED_OPTIONS] = set(self.ad_hoc_options)
        return options

    def _check_smtp(self, backend: Any) -> None:
        """Django would find these only when it connects, and they would pass for an outage."""
        if backend.timeout is not None:
            backend.timeout = duration_option(
                "EMAIL_TIMEOUT, or the option 'timeout',", backend.timeout
            )
        if backend.port and not _is_port(str(backend.port).strip()):
            raise self._error(f"EMAIL_PORT, or the option 'port', is {backend.port!r}.")
        for name in ("ssl_certfile", "ssl_keyfile") if backend.use_tls or backend.use_ssl else ():
            if (path := getattr(backend, name)) and not os.path.exists(path):
                raise self._error(f"EMAIL_{name.upper()}, or the option {name!r}, names no file.")

    def _error(self, why: str) -> ConfigurationError:
        return ConfigurationError(f"The service {self.name!r} cannot be set up: {why}")


def _is_port(port: str) -> bool:
    try:
        return (int(port) if port.isdecimal() else socket.getservbyname(port)) < 2**16
    except OSError:
        return False
