"""A Django project on a scratch database, with a Redis and a clock of its own."""

import gc
import os
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

import django
from django.conf import settings
from django.core import mail
from django.urls import get_resolver

from campaign.clock import Clock
from campaign.database import scratch_database
from campaign.plan import Plan
from campaign.services.dialects import WEBHOOK_LOGIN, WEBHOOK_SECRET
from campaign.setups import SQLITE, Setup

CONNECTIONS = 3
DAY = 86_400
# Imported once here, and not in each of some thousand children.
_WARM = (
    "anymail.backends.postmark",
    "anymail.backends.resend",
    "django_idemmail.accept.batch",
    "django_idemmail.backends",
    "django_idemmail.management.commands.deliver_emails",
    "django_idemmail.management.commands.purge_idempotency_keys",
    "django_idemmail.transports.emailit",
    "django_idemmail.transports.smtp",
    "django_redis.client",
    "encodings.idna",
    "netrc",
)


@dataclass
class Site:
    plan: Plan
    setup: Setup
    clock: Clock
    redis: object
    folder: Path
    settings: dict

    @property
    def lock_timeout(self):
        return 1 if self.setup.real_lapses else 300

    def mail_settings(self, services, *, delivery, timeout):
        from tests.support.mail import DJANGO_SMTP, mail_settings

        ours = {
            "DELIVERY": delivery,
            "CONNECTIONS": CONNECTIONS,
            "LOCK_TIMEOUT": self.lock_timeout,
            "CONTENT_WINDOW": DAY,
            "KEEP_HISTORY": 2 * DAY,
            "RETRY": {"base_delay": 0.002},
            "TIMEOUT": 0.03,  # Each service has its own, so this is only the wait for a busy key.
        }
        entries = [service.entry(timeout) for service in services]
        if self.plan.plain_django:
            return mail_settings(DJANGO_SMTP, **entries[0]["OPTIONS"])
        if self.setup.services == ("smtp",) and not self.setup.pace:  # As most sites have it.
            return mail_settings(**entries[0]["OPTIONS"]) | {"IDEMMAIL": ours}
        if self.setup.pace:
            entries[0]["PACE"] = f"{self.setup.pace}/second"
        ours |= {"SERVICES": entries, "EMAILIT_WEBHOOK_SECRET": WEBHOOK_SECRET}
        return mail_settings() | {"IDEMMAIL": ours}


@contextmanager
def open_site(series):
    os.environ["TEST_DATABASE"] = series.database  # The tests' settings read it on import.
    from tests.support.redis import RedisServer

    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory()))
        redis = stack.enter_context(RedisServer())
        settings.configure(**(project := _settings(series.database, redis)))
        django.setup()
        stack.enter_context(scratch_database(series.setup.link))
        _warm_up()
        yield Site(series.plan, series.setup, Clock(), redis, folder, project)


def _settings(database, redis):
    base = vars(import_module("tests.settings"))
    default = base["DATABASES"]["default"] | {"CONN_MAX_AGE": None}
    if database == SQLITE:  # A paused reader would otherwise stop every writer.
        default["OPTIONS"]["init_command"] += ";PRAGMA journal_mode=WAL"
    return {name: base[name] for name in ("SECRET_KEY", "ALLOWED_HOSTS", "DEFAULT_FROM_EMAIL")} | {
        "INSTALLED_APPS": ["django.contrib.auth", "django.contrib.contenttypes", "django_idemmail"],
        "MIDDLEWARE": ["django.middleware.common.CommonMiddleware"],
        "ROOT_URLCONF": "campaign.urls",
        "DATABASES": {"default": default},
        "CACHES": redis.caches,
        "ANYMAIL": {"WEBHOOK_SECRET": WEBHOOK_LOGIN},
        "LOGGING": {
            "version": 1,
            "handlers": {"none": {"class": "logging.NullHandler"}},
            "root": {"handlers": ["none"]},
        },
    }


def _warm_up():
    for module in _WARM:
        import_module(module)
    get_resolver().resolve("/v2/emails")
    mail.EmailMessage("Warm", "up", to=["ann@example.com"]).message().as_bytes()
    gc.freeze()  # A child's collector would copy every page that it walks.
