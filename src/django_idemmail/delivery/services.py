"""The services that a mailer's email may go through, in order."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any
from uuid import UUID

from django.conf import settings
from django.core import mail
from django.core.mail.backends import locmem
from django.core.mail.backends.smtp import EmailBackend as DjangoSMTPBackend
from django.core.signals import setting_changed
from django.dispatch import receiver
from django.utils.functional import cached_property
from django.utils.module_loading import import_string

from django_idemmail.conf import config
from django_idemmail.delivery.service import Service, configured_mailers
from django_idemmail.exceptions import ConfigurationError
from django_idemmail.message.content import Content
from django_idemmail.transports.wrapped.providers import is_anymail

_SMTP = "django_idemmail.transports.smtp.EmailBackend"
_DJANGO_SMTP = "django.core.mail.backends.smtp.EmailBackend"
_SEND_NOTHING = [
    f"django.core.mail.backends.{name}.EmailBackend"
    for name in ("locmem", "dummy", "console", "filebased")
]
_ACCOUNT_OPTIONS = ("host", "port", "username", "base_url", "api_key")
_LONGEST_MAILER = 100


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
    def uses_anymail(self) -> bool:
        return any(is_anymail(service.backend_class) for service in self.services)

    @cached_property
    def account(self) -> str:
        """Tells senders' accounts apart in guessed keys."""
        primary = self.services[0]
        names = {*_ACCOUNT_OPTIONS, *primary.ad_hoc_options, *primary.attributes}
        given = {**primary.options, **primary.attributes}
        values = {name: given.get(name) for name in sorted(names - {"password", "timeout"})}
        plain = [
            f"{name}={value}" for name, value in values.items() if isinstance(value, str | int)
        ]
        return "\n".join([self.mailer, *plain])

    def named(self, name: str) -> Service | None:
        return next((service for service in self.services if service.name == name), None)

    def called(self, name: str) -> Service | None:
        """By its name in the settings, to which a mailer or an account may have been added."""
        return self.named(name) or next(
            (s for s in self.services if s.name.startswith(f"{name}:")), None
        )

    def through(self, names: Sequence[str]) -> "Route":
        """Only these services, in this order. With no names, all."""
        if not names:
            return self
        return replace(self, services=tuple(filter(None, map(self.called, names))))

    def services_for(self, content: Content) -> list[Service]:
        """The primary, and those backups that would send the same email."""
        if not self.services:  # Those that it was to go through have left the settings.
            return []
        primary, *backups = self.services
        able = (one for one in backups if one.supports.can_stand_in(primary.supports, content))
        return [primary, *able]

    def with_options(self, options: Mapping[str, Any]) -> "Route":
        """The route for a connection made with options of its own, such as `auth_user`."""
        configured = mailer_options(_split(self.mailer)[0])
        own = {
            name: value
            for name, value in options.items()
            if value is not None and value != configured.get(name)
        }
        if not own:
            return self
        return self.only(options={**self.services[0].options, **own}, ad_hoc_options=frozenset(own))

    def only(self, **changes: Any) -> "Route":
        """No backups: they would send from an account that the caller did not ask for."""
        return Route(self.mailer, (replace(self.services[0], **changes),), ad_hoc=True)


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


def mailer_options(alias: str) -> Mapping[str, Any]:
    return (configured_mailers() or {}).get(alias or "default", {}).get("OPTIONS", {})


def current_route(alias: str) -> Route:
    """For mail that is sent now. Its account is stored with it, as `alias/account`."""
    name_account = config().account_function
    account = name_account() if name_account else None
    if account is None or account == "":
        return route_for(alias)
    if not isinstance(account, str | int | UUID) or len(f"{alias}/{account}") > _LONGEST_MAILER:
        raise ConfigurationError(
            "IDEMMAIL['ACCOUNT_FUNCTION'] must return None, a number, a UUID or a text of up to "
            f"{_LONGEST_MAILER - len(alias) - 1} characters."
        )
    return route_for(f"{alias}/{account}")


def _split(mailer: str) -> tuple[str, str | None]:
    if mailer in (configured_mailers() or {}):
        return mailer, None
    alias, _, account = mailer.partition("/")
    return alias, account or None


def _under_test_runner() -> bool:
    """Django's has swapped the project's backend for locmem, but knows nothing of SERVICES.

    A test may have swapped it again.
    """
    if not hasattr(mail, "outbox"):
        return False
    if (mailers := configured_mailers()) is None:
        return settings.EMAIL_BACKEND in _SEND_NOTHING
    return all(mailer.get("BACKEND") in _SEND_NOTHING for mailer in mailers.values())


def delivery_mode() -> str:
    return "inline" if _under_test_runner() else config().delivery


def route_for(mailer: str = "") -> Route:
    route = configured_route(mailer)
    if not _under_test_runner():
        return route
    return Route(mailer, tuple(Service(s.name, locmem.EmailBackend, {}) for s in route.services))


@lru_cache(maxsize=1024)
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
    alias, account = _split(mailer)
    given, key_header = entry.get("OPTIONS", {}), entry.get("KEY_HEADER") or ""
    # Each server and each account has outages of its own.
    if callable(given):
        name = f"{name}:{mailer.removeprefix('/')}" if mailer else name
        look_up: Callable[..., Any] = given
        return Service(
            name,
            backend_class,
            {},
            key_header,
            entry.get("PACE"),
            look_up_options=lambda: _completed(backend_class, look_up(account), alias),
        )
    if alias and issubclass(backend_class, DjangoSMTPBackend) and "host" not in given:
        name = f"{name}:{alias}"
    options = _completed(backend_class, given, alias)
    return Service(name, backend_class, options, key_header, entry.get("PACE"))


def _completed(backend_class: type, options: Mapping[str, Any], alias: str) -> Mapping[str, Any]:
    if not issubclass(backend_class, DjangoSMTPBackend):
        return dict(options)
    return _self_contained(options) if "host" in options else {**mailer_options(alias), **options}


def _self_contained(options: Mapping[str, Any]) -> dict[str, Any]:
    """Keep Django from filling the gaps, password and all, from another server's settings."""
    port = 465 if options.get("use_ssl") else 587 if options.get("use_tls") else 25
    defaults = dict.fromkeys(("username", "password", "ssl_keyfile", "ssl_certfile"), "")
    return {**defaults, "port": port, "use_tls": False, "use_ssl": False, **options}


@receiver(setting_changed)
def _forget(**kwargs: Any) -> None:
    configured_route.cache_clear()
