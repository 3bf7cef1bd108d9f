from collections.abc import Iterator
from importlib.util import find_spec
from typing import Any

import django
from django.conf import settings
from django.core.checks import CheckMessage, Error
from django.core.exceptions import ImproperlyConfigured

from django_idemmail import conf
from django_idemmail.delivery.services import (
    configured_mailers,
    configured_route,
    is_our_backend,
    our_mailers,
)


def check_settings(**kwargs: Any) -> list[CheckMessage]:
    errors: list[CheckMessage] = [
        Error(
            problem.message,
            hint=problem.hint,
            id="idemmail.E001" if problem.unknown_name else "idemmail.E002",
        )
        for problem in conf.problems()
    ]
    return errors or [*_check_services(), *_check_engine()]


def _check_services() -> Iterator[CheckMessage]:
    # Under a test runner MAILERS has lost its options, and nothing leads here.
    mailers = configured_mailers()
    in_use = mailers is None or any(is_our_backend(m.get("BACKEND", "")) for m in mailers.values())
    try:
        for mailer in our_mailers():
            for service in configured_route(mailer).services:
                if in_use:
                    service.transport()
    except ImproperlyConfigured as error:
        hint = "Each of IDEMMAIL['SERVICES'] must be a backend that sends, with OPTIONS it accepts."
        yield Error(str(error), hint=hint, id="idemmail.E003")


def _check_engine() -> Iterator[CheckMessage]:
    delivery = conf.config().delivery
    modules = {"celery": ["celery"], "tasks": ["django.tasks", "django_tasks"]}.get(delivery)
    if modules and not any(map(find_spec, modules)):
        yield Error(
            f"IDEMMAIL['DELIVERY'] is {delivery!r}, which is not installed.",
            hint=f"Install django-idemmail with its {delivery!r} extra.",
            id="idemmail.E004",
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
