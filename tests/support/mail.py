"""Mail settings and messages that work alike on every supported Django."""

import django
from django.core import mail
from django.core.management import call_command

from tests.settings import BACKEND

HAS_MAILERS = django.VERSION >= (6, 1)
SMTP = "django_idemmail.transports.smtp.EmailBackend"
DJANGO_SMTP = "django.core.mail.backends.smtp.EmailBackend"
LOCMEM = "django.core.mail.backends.locmem.EmailBackend"
_SETTING_NAMES = {"username": "EMAIL_HOST_USER", "password": "EMAIL_HOST_PASSWORD"}


def mail_settings(backend=BACKEND, **options):
    if HAS_MAILERS:
        return {"MAILERS": {"default": {"BACKEND": backend, "OPTIONS": options}}}
    named = {_SETTING_NAMES.get(k, f"EMAIL_{k.upper()}"): value for k, value in options.items()}
    return {"EMAIL_BACKEND": backend, **named}


def smtp_service(server, name=None, backend=SMTP, **options):
    service = {"BACKEND": backend, "OPTIONS": {"host": server.host, "port": server.port, **options}}
    return {**service, "NAME": name} if name else service


def connection():
    return mail.mailers.default if HAS_MAILERS else mail.get_connection()


def message(subject="Receipt", body="Thank you.", to=("ann@example.com",), *, key=None, **fields):
    """Arguments that Django's constructor does not take become attributes."""
    names = {"from_email", "cc", "bcc", "reply_to", "headers", "attachments", "alternatives"}
    built = mail.EmailMultiAlternatives(
        subject, body, to=list(to), **{name: fields.pop(name) for name in names & set(fields)}
    )
    vars(built).update(fields)
    if key is not None:
        built.idempotency_key = key
    return built


def send(*args, **kwargs):
    """Send a `message()` and return its status."""
    built = message(*args, **kwargs)
    assert built.send() == 1
    return built.idemmail_status


def deliver():
    call_command("deliver_emails", verbosity=0)
