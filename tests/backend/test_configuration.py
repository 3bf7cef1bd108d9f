import warnings
from datetime import timedelta

import pytest
from django.core import checks, mail
from django.core.exceptions import ImproperlyConfigured
from django.core.management import call_command

from django_idemmail.backends import EmailBackend
from django_idemmail.conf import config
from django_idemmail.models import Email
from django_idemmail.transports import smtp as smtp_transport
from tests.settings import BACKEND
from tests.support.mail import (
    DJANGO_SMTP,
    HAS_MAILERS,
    LOCMEM,
    SMTP,
    connection,
    deliver,
    mail_settings,
    message,
    send,
    smtp_service,
)
from tests.support.processes import output

needs_mailers = pytest.mark.skipif(not HAS_MAILERS, reason="MAILERS came with Django 6.1")


class Renamed(EmailBackend):
    pass


def problems():
    return checks.run_checks(tags=["idemmail"])


def test_the_defaults_pass(smtp):
    assert problems() == []


def test_durations_are_seconds_or_timedeltas(configure):
    configure(KEY_TTL=timedelta(days=40), TIMEOUT=2.5)
    assert (config().key_ttl, config().timeout) == (40 * 86400, 2.5)
    assert config().keep_history == config().key_ttl
    configure(KEEP_CONTENT=timedelta(days=90))
    assert config().keep_history == config().keep_content


@pytest.mark.parametrize(
    ("setting", "check", "hint"),
    [
        ({"KEY_TTLS": 1}, "E001", "Did you mean 'KEY_TTL'"),
        ({"delivery": "worker"}, "E001", "Did you mean 'DELIVERY'"),
        ({"DELIVERY": "queue"}, "E002", "'worker'"),
        ({"KEY_TTL": "24h"}, "E002", "timedelta"),
        ({"KEY_TTL": 0}, "E002", "above zero"),
        ({"LOCK_TIMEOUT": 3600}, "E002", "15 minutes"),
        ({"KEEP_HISTORY": 60}, "E002", "86400"),
        ({"CONNECTIONS": 0}, "E002", "1 or more"),
        ({"RETRY": {"tries": 1}}, "E002", "'retries'"),
        ({"CACHE": "redis"}, "E002", "'default'"),
        ({"KEY_FUNCTION": "shop.nowhere"}, "E002", "imported"),
        ({"BLOCK_LIST": "example.com"}, "E002", "list"),
        ({"RATE_LIMIT": 100}, "E002", "100/minute"),
        ({"SERVICES": []}, "E002", "one or more"),
        ({"SERVICES": [{"backend": LOCMEM}]}, "E002", "'BACKEND'"),
        ({"SERVICES": [LOCMEM]}, "E003", "not an alias in MAILERS"),
        ({"SERVICES": [{"BACKEND": "shop.Nowhere"}]}, "E003", "cannot be imported"),
        ({"SERVICES": [{"BACKEND": BACKEND}]}, "E003", "leads back"),
        (
            {"SERVICES": [{"BACKEND": LOCMEM}, {"BACKEND": f"{__name__}.Renamed"}]},
            "E003",
            "leads back",
        ),
        ({"SERVICES": [{"BACKEND": LOCMEM, "NAME": "a"}] * 2}, "E003", "named 'a'"),
        (
            {"SERVICES": [{"BACKEND": SMTP, "OPTIONS": {"use_tls": True, "use_ssl": True}}]},
            "E003",
            "True",
        ),
    ],
    ids=str,
)
def test_a_wrong_setting_is_a_check_error_and_never_silent(smtp, configure, setting, check, hint):
    configure(**setting)
    (problem,) = problems()
    assert problem.id == f"idemmail.{check}"
    assert problem.hint
    assert hint in f"{problem.msg} {problem.hint}"
    backend = connection()
    backend.fail_silently = True
    with pytest.raises(ImproperlyConfigured):
        backend.send_messages([message()])


@pytest.mark.skipif(HAS_MAILERS, reason="Django 6.1 reads MAILERS")
def test_mailers_on_an_older_django_is_an_error(override):
    override(MAILERS={"default": {"BACKEND": BACKEND}}, EMAIL_BACKEND=DJANGO_SMTP)
    assert [problem.id for problem in problems()] == ["idemmail.E005"]


@pytest.mark.django_db
def test_a_backup_server_is_not_given_the_primarys_password(start_smtp, override, configure):
    primary, backup = start_smtp(login=("ann", "secret")), start_smtp(login=("ann", "secret"))
    override(
        **mail_settings(host=primary.host, port=primary.port, username="ann", password="secret")
    )
    configure(SERVICES=[{"BACKEND": SMTP}, smtp_service(backup)])
    assert send().status == "sent"
    primary.stop()
    with pytest.raises(Exception, match="530"):
        message("Other").send()
    assert not [command for command in backup.commands if command.startswith("AUTH")]


@needs_mailers
@pytest.mark.django_db
def test_queued_mail_leaves_through_the_mailer_that_it_was_given_to(
    start_smtp, override, configure
):
    servers = {"default": start_smtp(), "news": start_smtp()}
    override(MAILERS={name: smtp_service(s, backend=BACKEND) for name, s in servers.items()})
    configure(DELIVERY="worker")
    for alias in servers:
        message().send(using=alias)
    deliver()
    assert [len(server.received) for server in servers.values()] == [1, 1]


@needs_mailers
@pytest.mark.django_db
def test_a_mailers_alias_may_be_a_service(override, configure):
    override(MAILERS={"default": {"BACKEND": BACKEND}, "memory": {"BACKEND": LOCMEM}})
    configure(SERVICES=["memory"])
    send()
    assert mail.outbox[0].sent_using == Email.objects.get().service == "memory"
    configure(SERVICES=["default"])
    assert "leads back" in problems()[0].msg


@pytest.mark.django_db
def test_nothing_of_ours_warns(smtp, configure):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        mail.send_mail("Hello", "Body", None, ["jo@příklad.example.com"], html_message="<p>Hi</p>")
        smtp_transport.EmailBackend(**({"alias": "x", "host": "x"} if HAS_MAILERS else {}))
        configure(SERVICES=[smtp_service(smtp, backend=DJANGO_SMTP)])
        send()
    assert len(smtp.received) == 2


@needs_mailers
def test_email_backend_works_on_django_6_1_with_no_warning_of_ours(smtp, processes):
    code = f"""
        import warnings
        from django.conf import settings
        del settings._wrapped.MAILERS
        settings._wrapped.EMAIL_BACKEND = {BACKEND!r}
        settings._wrapped.EMAIL_HOST, settings._wrapped.EMAIL_PORT = {smtp.host!r}, {smtp.port}
        vars(settings).pop("MAILERS", None)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            print(send().replayed, send().replayed)
        print([str(w.message) for w in caught if "django_idemmail" in w.filename])
    """
    assert output(processes.script(code)).splitlines() == ["False True", "[]"]


@pytest.mark.django_db
def test_models_and_migrations_agree(capsys):
    call_command("makemigrations", "django_idemmail", "--check", "--dry-run")
    assert "No changes" in capsys.readouterr().out
