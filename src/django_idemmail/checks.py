from collections.abc import Iterator
from importlib import import_module
from importlib.util import find_spec
from inspect import signature
from typing import Any
from warnings import catch_warnings

import django
from django.conf import settings
from django.core.checks import CheckMessage, Error
from django.core.checks import Warning as CheckWarning
from django.core.exceptions import ImproperlyConfigured
from django.core.mail.backends import smtp
from django.utils.module_loading import import_string

from django_idemmail import conf, private
from django_idemmail.delivery.service import configured_mailers
from django_idemmail.delivery.services import (
    configured_route,
    is_our_backend,
    mailer_options,
    our_mailers,
)
from django_idemmail.transports.base import overridden


def check_settings(**kwargs: Any) -> list[CheckMessage]:
    errors: list[CheckMessage] = [
        Error(
            problem.message,
            hint=problem.hint,
            id="idemmail.E001" if problem.unknown_name else "idemmail.E002",
        )
        for problem in conf.problems()
    ]
    return errors or [
        *_check_services(),
        *_check_accounts(),
        *_check_engine(),
        *_check_subclasses(),
        *_check_old_backend(),
    ]


def _backends() -> list[str]:
    if (mailers := configured_mailers()) is None:
        with catch_warnings(action="ignore"):  # Django 6.1 has told the project already.
            return [settings.EMAIL_BACKEND]
    return [mailer.get("BACKEND", "") for mailer in mailers.values()]


def _check_services() -> Iterator[CheckMessage]:
    # Under a test runner MAILERS has lost its options, and nothing leads here.
    in_use = configured_mailers() is None or any(map(is_our_backend, _backends()))
    try:
        for mailer in our_mailers():
            services = configured_route(mailer).services
            for service in services:
                if in_use and not service.look_up_options:  # A check must not need the database.
                    service.transport()
            if in_use and not any(service.look_up_options for service in services):
                yield from _check_mailer_options(mailer)
    except ImproperlyConfigured as error:
        hint = "Each of IDEMMAIL['SERVICES'] must be a backend that sends, with OPTIONS it accepts."
        yield Error(str(error), hint=hint, id="idemmail.E003")


def _check_mailer_options(mailer: str) -> Iterator[CheckMessage]:
    services = configured_route(mailer).services
    unused = [
        name
        for name, value in mailer_options(mailer).items()
        if name != "fail_silently"
        and not any((name, value) in service.options.items() for service in services)
    ]
    if unused:
        # SERVICES may replace the project's own SMTP server, but not one that an alias chose.
        replaced = not mailer and set(unused) <= set(signature(smtp.EmailBackend).parameters)
        yield (CheckWarning if replaced else Error)(
            f"MAILERS[{mailer or 'default'!r}] has options that no service uses: "
            f"{', '.join(map(repr, unused))}.",
            hint="Only an SMTP service with no 'host' of its own takes a mailer's options. "
            "Move them to a service in IDEMMAIL['SERVICES'], or remove them.",
            id="idemmail.W003" if replaced else "idemmail.E006",
        )


def _check_accounts() -> Iterator[CheckMessage]:
    entries = [entry for entry in conf.config().services or () if not isinstance(entry, str)]
    if conf.config().account_function and not any(callable(e.get("OPTIONS")) for e in entries):
        yield Error(
            "IDEMMAIL['ACCOUNT_FUNCTION'] is set, but no service depends on the account.",
            hint="Make a service's OPTIONS a function of the account's name.",
            id="idemmail.E003",
        )


def _check_engine() -> Iterator[CheckMessage]:
    delivery = conf.config().delivery
    tasks = "django.tasks" if django.VERSION >= (6, 0) else "django_tasks"
    if (module := {"celery": "celery", "tasks": tasks}.get(delivery)) and not find_spec(module):
        yield Error(
            f"IDEMMAIL['DELIVERY'] is {delivery!r}, which is not installed.",
            hint=f"Install django-idemmail with its {delivery!r} extra.",
            id="idemmail.E004",
        )
    elif delivery == "tasks" and not _has_default_queue(import_module(tasks).task_backends):
        yield Error(
            "IDEMMAIL['DELIVERY'] is 'tasks', but TASKS['default'] has no queue named 'default'.",
            hint="Add it to that backend's QUEUES, and have a worker serve it.",
            id="idemmail.E007",
        )


def _has_default_queue(task_backends: Any) -> bool:
    try:
        queues = task_backends["default"].queues
    except ImproperlyConfigured:
        return False
    return not queues or "default" in queues


def _check_subclasses() -> Iterator[CheckMessage]:
    hint = (
        "Derive a class from django_idemmail.transports.smtp.EmailBackend instead, and list it "
        "in IDEMMAIL['SERVICES']."
    )
    for path in dict.fromkeys(filter(is_our_backend, _backends())):
        subclass = import_string(path)
        for name in overridden(subclass, *private.SMTP_STEPS, "connection_class", "ssl_context"):
            yield Error(f"{path}.{name}() is never run.", hint=hint, id="idemmail.E008")
        if overridden(subclass, "open"):
            yield CheckWarning(
                f"{path}.open() is not run by a send.", hint=hint, id="idemmail.W001"
            )


def _check_old_backend() -> Iterator[CheckMessage]:
    """A project that has changed only its backend's path would send to SMTP on localhost."""
    backends = _backends()
    if conf.config().services or not any(map(is_our_backend, backends)):
        return
    for prefix, package in [("ANYMAIL", "anymail."), ("AWS_SES_", "django_ses.")]:
        found = next((name for name in dir(settings) if name.startswith(prefix)), None)
        if found and not any(path.startswith(package) for path in backends):
            yield CheckWarning(
                f"{found} is set, but django-idemmail sends by SMTP.",
                hint="List your old backend in IDEMMAIL['SERVICES'], as [{'BACKEND': path}]. If "
                "SMTP is right, list 'django_idemmail.transports.smtp.EmailBackend' there.",
                id="idemmail.W002",
            )


def check_mailers(**kwargs: Any) -> list[CheckMessage]:
    if django.VERSION >= (6, 1) or is_our_backend(settings.EMAIL_BACKEND):
        return []
    mailers = getattr(settings, "MAILERS", {}).values()
    under_test = settings.EMAIL_BACKEND.endswith("locmem.EmailBackend")
    if under_test or not any(is_our_backend(mailer.get("BACKEND", "")) for mailer in mailers):
        return []
    return [
        Error(
            f"Django {django.get_version()} ignores MAILERS, so mail bypasses django-idemmail.",
            hint="Before Django 6.1, set EMAIL_BACKEND = 'django_idemmail.backends.EmailBackend'.",
            id="idemmail.E005",
        )
    ]


CHECKS = (check_settings, check_mailers)
