"""Each way to send mail from Django, set up as its own documentation says."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import django
from django.conf import settings
from django.core import mail
from django.core.cache import cache
from django.core.mail.backends import smtp
from django.core.management import call_command
from django.test import override_settings

_SMTP = "django.core.mail.backends.smtp.EmailBackend"
_SETTING_NAMES = {"username": "EMAIL_HOST_USER", "password": "EMAIL_HOST_PASSWORD"}


def send_messages(messages):
    connection = mail.mailers.default if hasattr(settings, "MAILERS") else mail.get_connection()
    connection.send_messages(messages)


@dataclass(frozen=True)
class Contestant:
    name: str
    backend: str
    settings: dict = field(default_factory=dict)
    worker: Callable | None = None
    """Sends what is queued."""
    send_batch: Callable = send_messages
    speaks_smtp: bool = True
    """Its backend takes the SMTP options itself."""
    knows_mailers: bool = True

    def drain(self):
        if self.worker:
            self.worker()

    def sending_to(self, options):
        """The settings, as a context manager, for the SMTP server with these options."""
        if django.VERSION >= (6, 1) and self.knows_mailers:
            default = {"BACKEND": self.backend, "OPTIONS": options if self.speaks_smtp else {}}
            mailers = {"default": default, "smtp": {"BACKEND": _SMTP, "OPTIONS": options}}
            return override_settings(MAILERS=mailers, **self.settings)
        named = {_SETTING_NAMES.get(k, f"EMAIL_{k.upper()}"): v for k, v in options.items()}
        return override_settings(EMAIL_BACKEND=self.backend, **named, **self.settings)


class GuardedBackend(smtp.EmailBackend):
    """The usual home-made protection: whoever first adds the key to the cache sends."""

    def send_messages(self, email_messages):
        fresh = [one for one in email_messages if cache.add(one.idempotency_key, 1, 86400)]
        return super().send_messages(fresh)


def ours(**options):
    queues = options.get("DELIVERY") == "worker"
    name = "django-idemmail, queued" if queues else "django-idemmail"
    backend = "django_idemmail.backends.EmailBackend"
    return Contestant(name, backend, {"IDEMMAIL": options}, _drain_ours if queues else None)


def _drain_ours():
    call_command("deliver_emails", verbosity=0)


def _post_office(name, **options):
    if django.VERSION >= (6, 1):
        options["DEFAULT_MAILER"] = "smtp"
    drain = None if options.get("DEFAULT_PRIORITY") == "now" else _drain_post_office
    backend = "post_office.EmailBackend"
    return Contestant(name, backend, {"POST_OFFICE": options}, drain, speaks_smtp=False)


def _drain_post_office():
    logging.getLogger("post_office").setLevel(logging.CRITICAL)
    call_command("send_queued_mail", lockfile=str(settings.SCRATCH / "post_office"))


def _send_many(messages):
    from post_office.mail import send_many

    send_many(
        [
            {
                "recipients": message.to,
                "sender": message.from_email,
                "subject": message.subject,
                "message": message.body,
                "html_message": message.alternatives[0].content,
            }
            for message in messages
        ]
    )


def _drain_mailer():
    from mailer.engine import send_all
    from mailer.models import Message

    Message.objects.retry_deferred()
    send_all()


OURS = ours()
OURS_QUEUED = ours(DELIVERY="worker")
DJANGO = Contestant("Django's SMTP backend", _SMTP)
CACHE_GUARD = Contestant("`cache.add` guard", f"{__name__}.GuardedBackend")
POST_OFFICE_NOW = _post_office('post-office, "now"', DEFAULT_PRIORITY="now")
POST_OFFICE = _post_office("post-office, queued")
POST_OFFICE_TUNED = replace(
    _post_office("post-office, tuned", THREADS_PER_PROCESS=20, BATCH_SIZE=1000),
    send_batch=_send_many,
)
MAILER = Contestant(
    "django-mailer", "mailer.backend.DbBackend", {}, _drain_mailer, knows_mailers=False
)
