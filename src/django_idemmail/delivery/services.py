"""The services that a mailer's email may go through, in order."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

import django
from django.conf import settings
from django.core import mail
from django.core.mail.backends import locmem
from django.core.mail.backends.smtp import EmailBackend as DjangoSMTPBackend
from django.core.signals import setting_changed
from django.dispatch import receiver
from django.utils.module_loading import import_string

from django_idemmail import private
from django_idemmail.conf import config
from django_idemmail.exceptions import ConfigurationError
from django_idemmail.transports import smtp
from django_idemmail.transports.base import Supports, Transport
from django_idemmail.transports.wrapped import WrappedBackend, supports_of

_SMTP = "django_idemmail.transports.smtp.EmailBackend"
_DJANGO_SMTP = "django.core.mail.backends.smtp.EmailBackend"
_LOCMEM = "django.core.mail.backends.locmem.EmailBackend"
_ACCOUNT_OPTIONS = ("host", "port", "username", "base_url", "api_key")


@dataclass(frozen=True, repr=False, eq=False)  # No repr: options hold passwords.
class Service:
    name: str
    backend_class: type
    options: Mapping[str, Any]
    ad_hoc_options: frozenset[str] = frozenset()

    @cached_property
    def supports(self) -> Supports:
        return supports_of(self.backend_class)

    def transport(self) -> Transport:
        if issubclass(self.backend_class, Transport):
            return self._shared
        return WrappedBackend(self._build())

    @cached_property
    def _shared(self) -> Any:
        return self._build()

    def _build(self) -> Any:
        # A silent backend would hide the very errors that decide an email's fate.
        options = {name: value for name, value in self.options.items() if name != "fail_silently"}
        if django.VERSION >= (6, 1):
            # Under MAILERS, an alias stops a backend from reading the EMAIL_* settings.
            options["alias"] = self.name if configured_mailers() is not None else None
            if self.ad_hoc_options:
                options[private.IGNORED_OPTIONS] = set(self.ad_hoc_options)
        try:
            return self.backend_class(**options)
        except (TypeError, ValueError) as error:
            raise ConfigurationError(
                f"The service {self.name!r} cannot be set up: {error}"
            ) from error


@dataclass(frozen=True, repr=False, eq=False)
class Route:
    mailer: str
    services: tuple[Service, ...]
    ad_hoc: bool = False
    """Its options came from the caller, so no other process could rebuild it."""

    @cached_property
    def reads_any_attribute(self) -> bool:
        return any(service.supports.any_attribute for service in self.services)

    @cached_property
    def account(self) -> str:
        """Tells senders' accounts apart in guessed keys."""
        primary = self.services[0]
        names = sorted({*_ACCOUNT_OPTIONS, *primary.ad_hoc_options} - {"password", "timeout"})
        values = {name: primary.options.get(name) for name in names}
        plain = [
            f"{name}={value}" for name, value in values.items() if isinstance(value, str | int)
        ]
        return "\n".join([self.mailer, *plain])

    def named(self, name: str) -> Service | None:
        return next((service for service in self.services if service.name == name), None)

    def with_options(self, options: Mapping[str, Any]) -> "Route":
        """The route for a connection made with options of its own, such as `auth_user`."""
        configured = _mailer_options(self.mailer)
        own = {
            name: value
            for name, value in options.items()
            if value is not None and value != configured.get(name)
        }
        if not own:
            return self
        # No backups: they would send from an account that the caller did not ask for.
        primary = self.services[0]
        service = replace(
            primary, options={**primary.options, **own}, ad_hoc_options=frozenset(own)
        )
        return Route(self.mailer, (service,), ad_hoc=True)


def configured_mailers() -> Mapping[str, Mapping[str, Any]] | None:
    return getattr(settings, "MAILERS", None) if django.VERSION >= (6, 1) else None


def is_our_backend(path: str) -> bool:
    try:
        return hasattr(import_string(path), "delivers_through_services")
    except ImportError:
        return False


def our_mailers() -> list[str]:
    """The mailers that lead here, as `Email.mailer` names them."""
    aliases = [
        "" if alias == "default" else alias
        for alias, mailer in (configured_mailers() or {}).items()
        if is_our_backend(mailer.get("BACKEND", _DJANGO_SMTP))
    ]
    return sorted(aliases) or [""]


def _mailer_options(mailer: str) -> Mapping[str, Any]:
    return (configured_mailers() or {}).get(mailer or "default", {}).get("OPTIONS", {})


def _under_test_runner() -> bool:
    """Django's has swapped the project's backend for locmem, but knows nothing of SERVICES."""
    if not hasattr(mail, "outbox"):
        return False
    if (mailers := configured_mailers()) is None:
        return settings.EMAIL_BACKEND == _LOCMEM
    return all(mailer.get("BACKEND") == _LOCMEM for mailer in mailers.values())


def delivery_mode() -> str:
    return "inline" if _under_test_runner() else config().delivery


def route_for(mailer: str = "") -> Route:
    route = configured_route(mailer)
    if not _under_test_runner():
        return route
    return Route(mailer, tuple(Service(s.name, locmem.EmailBackend, {}) for s in route.services))


@cache
def configured_route(mailer: str) -> Route:
    services: list[Service] = []
    for position, entry in enumerate(config().services or [{"BACKEND": _SMTP}], start=1):
        service = _service(entry, mailer)
        if any(other.name == service.name for other in services):
            if isinstance(entry, str) or "NAME" in entry:
                raise ConfigurationError(f"Two of IDEMMAIL['SERVICES'] are named {service.name!r}.")
            service = replace(service, name=f"{service.name}-{position}")
        services.append(service)
    return Route(mailer, tuple(services))


def _service(entry: str | Mapping[str, Any], mailer: str) -> Service:
    if isinstance(entry, str):
        if entry not in (mailers := configured_mailers() or {}):
            raise ConfigurationError(
                f"IDEMMAIL['SERVICES'] names {entry!r}, which is not an alias in MAILERS "
                "(Django 6.1+). For a dotted path, write {'BACKEND': path}."
            )
        entry = {"BACKEND": _DJANGO_SMTP, **mailers[entry], "NAME": entry}
    path = entry["BACKEND"]
    try:
        backend_class = import_string(path)
    except ImportError as error:
        raise ConfigurationError(f"The service {path!r} cannot be imported: {error}") from error
    if not isinstance(backend_class, type) or not hasattr(backend_class, "send_messages"):
        raise ConfigurationError(f"The service {path!r} is not an email backend class.")
    if is_our_backend(path):
        raise ConfigurationError(
            f"The service {path!r} leads back to django-idemmail's own backend. "
            f"Name one that really sends, such as {_SMTP!r}."
        )

    name = entry.get("NAME") or path.removesuffix(".EmailBackend").rpartition(".")[2][:50]
    options = dict(entry.get("OPTIONS", {}))
    if issubclass(backend_class, smtp.EmailBackend) and "host" not in options:
        name = f"{name}:{mailer}" if mailer else name
        options = {**_mailer_options(mailer), **options}
    elif issubclass(backend_class, DjangoSMTPBackend) and "host" in options:
        options = _self_contained(options)
    return Service(name, backend_class, options)


def _self_contained(options: dict[str, Any]) -> dict[str, Any]:
    """Keep Django from filling the gaps, password and all, from another server's settings."""
    port = 465 if options.get("use_ssl") else 587 if options.get("use_tls") else 25
    defaults = dict.fromkeys(("username", "password", "ssl_keyfile", "ssl_certfile"), "")
    return {**defaults, "port": port, "use_tls": False, "use_ssl": False, **options}


@receiver(setting_changed)
def _forget(**kwargs: Any) -> None:
    configured_route.cache_clear()
