"""A Django project on a scratch database, with a Redis and a clock of its own."""

import gc
import os
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from importlib import import_module
from multiprocessing import RawValue

import django
from django.conf import settings
from django.core import mail
from django.db import connection
from django.test import override_settings
from django.urls import get_resolver

from campaign.plan import Plan

CONNECTIONS = 3
LOCK_TIMEOUT = 300
DAY = 86_400
# Imported once here, and not in each of some thousand children.
_WARM = (
    "django_idemmail.accept.batch",
    "django_idemmail.backends",
    "django_idemmail.management.commands.deliver_emails",
    "django_idemmail.management.commands.purge_idempotency_keys",
    "django_redis.client",
    "encodings.idna",
)


class Clock:
    """Moves the wall clock of all the campaign's processes, so that no lock has to be sat out."""

    def __init__(self):
        self._ahead = RawValue("d", 0)
        real_time = time.time
        time.time = lambda: real_time() + self._ahead.value

    def advance(self, seconds):
        self._ahead.value += seconds


@dataclass
class Site:
    plan: Plan
    clock: Clock
    redis: object

    def sending_to(self, port, *, delivery, timeout=60):
        from tests.support.mail import mail_settings

        package = "django.core.mail.backends.smtp"
        package = package if self.plan.plain_django else "django_idemmail.backends"
        return override_settings(
            **mail_settings(
                f"{package}.EmailBackend", host="127.0.0.1", port=port, timeout=timeout
            ),
            IDEMMAIL={
                "DELIVERY": delivery,
                "CONNECTIONS": CONNECTIONS,
                "LOCK_TIMEOUT": LOCK_TIMEOUT,
                "CONTENT_WINDOW": DAY,
                "KEEP_HISTORY": 2 * DAY,
                "RETRY": {"base_delay": 0.002},
                "TIMEOUT": 0.03,  # SMTP has its own, so this is only the wait for a busy key.
            },
        )


@contextmanager
def open_site(plan):
    os.environ["TEST_DATABASE"] = plan.database  # The tests' settings read it on import.
    from tests.support.redis import RedisServer

    with ExitStack() as stack:
        redis = stack.enter_context(RedisServer())
        _configure(plan.database, redis)
        stack.callback(_drop_scratch_database, connection.settings_dict["NAME"])
        connection.creation.create_test_db(verbosity=0, autoclobber=True, serialize=False)
        _warm_up()
        yield Site(plan, Clock(), redis)


def _drop_scratch_database(original_name):
    # Django drops whichever database the connection names, even if it never made the scratch one.
    if connection.settings_dict["NAME"] != original_name:
        connection.creation.destroy_test_db(original_name, verbosity=0)


def _configure(database, redis):
    base = vars(import_module("tests.settings"))
    default = base["DATABASES"]["default"] | {"CONN_MAX_AGE": None}
    if database == "sqlite":  # A paused reader would otherwise stop every writer.
        default["OPTIONS"]["init_command"] += ";PRAGMA journal_mode=WAL"
    settings.configure(
        **{name: base[name] for name in ("SECRET_KEY", "ALLOWED_HOSTS", "DEFAULT_FROM_EMAIL")},
        INSTALLED_APPS=["django.contrib.auth", "django.contrib.contenttypes", "django_idemmail"],
        MIDDLEWARE=["django.middleware.common.CommonMiddleware"],
        ROOT_URLCONF="django_idemmail.urls",
        DATABASES={"default": default},
        CACHES=redis.caches,
        LOGGING={
            "version": 1,
            "handlers": {"none": {"class": "logging.NullHandler"}},
            "root": {"handlers": ["none"]},
        },
    )
    django.setup()


def _warm_up():
    for module in _WARM:
        import_module(module)
    get_resolver().resolve("/v2/emails")
    mail.EmailMessage("Warm", "up", to=["ann@example.com"]).message().as_bytes()
    gc.freeze()  # A child's collector would copy every page that it walks.
