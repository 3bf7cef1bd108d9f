"""What projects do with Django's SMTP backend, they can do with ours."""

import smtplib
import ssl

import django
import pytest
from django.core import checks, mail
from django.core.exceptions import ImproperlyConfigured
from django.core.mail.backends import smtp as django_smtp
from django.core.mail.backends.base import BaseEmailBackend

from django_idemmail.backends import EmailBackend
from django_idemmail.exceptions import DeliveryFailed
from django_idemmail.models import Email
from django_idemmail.transports import emailit
from django_idemmail.transports import smtp as our_smtp
from tests.backend.corpus import Signed
from tests.backend.test_smtp_transport import tls  # noqa: F401
from tests.providers.server import drop
from tests.services.scripts import ANN, BOB, ID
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

pytestmark = pytest.mark.django_db
needs_mailers = pytest.mark.skipif(not HAS_MAILERS, reason="MAILERS came with Django 6.1")
either_delivery = pytest.mark.parametrize("delivery", ["inline", "worker"])
backend_and_transport = pytest.mark.parametrize(
    "backend", [BACKEND, SMTP], ids=["backend", "alone"]
)
LOGIN = ("ann", "secret")


def problems():
    return {one.id.removeprefix("idemmail."): one for one in checks.run_checks(tags=["idemmail"])}


@pytest.fixture
def guarded(start_smtp, override, configure):
    """A server that wants a login, and settings that lead to it."""
    server = start_smtp(login=LOGIN)

    def point(backend=BACKEND, password="secret"):
        address = {"host": server.host, "port": server.port}
        override(**mail_settings(backend, username="ann", password=password, **address))
        return server

    return point


@backend_and_transport
def test_open_raises_djangos_error(guarded, backend):
    guarded(backend, password="wrong")
    probe = connection()
    probe.timeout = 15.0  # As django-health-check does.
    with pytest.raises(smtplib.SMTPAuthenticationError):
        probe.open()
    probe.close()
    with pytest.raises(smtplib.SMTPAuthenticationError), connection():
        pass
    silent = connection()
    silent.fail_silently = True
    assert silent.open() is None


@backend_and_transport
def test_open_says_whether_it_opened_and_its_connection_is_used(guarded, backend):
    server, mailer = guarded(backend), connection()
    assert [mailer.open(), mailer.open()] == [True, False]
    assert mailer.send_messages([message()]) == 1
    mailer.close()
    assert mailer.open() is True
    assert server.connections == 1


def test_open_reaches_a_service_that_is_not_ours(guarded, configure):
    server = guarded()
    configure(SERVICES=[smtp_service(server, backend=DJANGO_SMTP, username="ann", password="no")])
    with pytest.raises(smtplib.SMTPAuthenticationError):
        connection().open()


@pytest.mark.parametrize("way_out", ["a backup", "a worker"])
def test_a_with_block_does_not_fail_mail_that_has_another_way(smtp, start_smtp, configure, way_out):
    if way_out == "a backup":
        configure(SERVICES=[smtp_service(smtp), smtp_service(start_smtp())])
    else:
        configure(DELIVERY="worker")
    smtp.stop()
    with connection() as mailer:
        assert mailer.send_messages([message()]) == 1
    with pytest.raises(ConnectionRefusedError):
        connection().open()


@backend_and_transport
def test_what_is_done_on_the_raw_connection_holds_for_the_mail(guarded, backend):
    server = guarded(backend, password="")
    with connection() as mailer:
        mailer.connection.login(*LOGIN)
        assert sum(mailer.send_messages([message(subject)]) for subject in "AB") == 2
    assert mailer.connection is None
    assert (server.subjects, server.connections) == (["A", "B"], 1)


@backend_and_transport
def test_a_raw_connection_may_be_given(guarded, start_smtp, backend):
    guarded(backend)
    other, mailer = start_smtp(), connection()
    mailer.connection = smtplib.SMTP(other.host, other.port)
    assert (mailer.open(), mailer.send_messages([message()])) == (False, 1)
    mailer.close()
    assert (len(other.received), other.commands[-1].lower()) == (1, "quit")


def test_the_smtp_options_are_attributes(guarded):
    server, mailer = guarded(), connection()
    read = (mailer.host, mailer.port, mailer.username, mailer.password, mailer.use_tls)
    assert read == (server.host, server.port, *LOGIN, False)
    assert not hasattr(mailer, "colour")


@either_delivery
def test_an_attribute_that_is_set_chooses_the_account(smtp, start_smtp, configure, delivery):
    configure(DELIVERY=delivery)
    other, mailer = start_smtp(login=LOGIN), connection()
    mailer.port, (mailer.username, mailer.password) = other.port, LOGIN
    mailer.send_messages([message()])
    send()
    deliver()
    assert (len(other.received), len(smtp.received), mailer.port) == (1, 1, other.port)


def test_an_attribute_that_changes_nothing_keeps_the_queue(smtp, configure):
    configure(DELIVERY="worker")
    mailer = connection()
    mailer.host, mailer.colour = smtp.host, "red"
    mailer.send_messages([message()])
    assert Email.objects.get().status == "queued"


def test_a_tls_context_may_be_set(smtp, start_smtp, override, tls, monkeypatch):  # noqa: F811
    trusting = ssl.create_default_context()
    monkeypatch.delenv("SSL_CERT_FILE")
    server = start_smtp(tls=tls)
    override(**mail_settings(host=server.host, port=server.port, use_tls=True))
    mailer = connection()
    mailer.ssl_context = trusting
    assert mailer.send_messages([message()]) == 1
    with pytest.raises(ssl.SSLCertVerificationError):
        message("Other").send()


def test_anymails_options_are_attributes_too(use, server):
    use("postmark")
    mailer = connection()
    assert mailer.server_token == "secret"
    mailer.server_token = "other"
    mailer.send_messages([message()])
    assert server.requests[0].headers["X-Postmark-Server-Token"] == "other"


@pytest.fixture
def bandit(smtp, override, configure):
    override(BANDIT_EMAIL="staging@example.com")
    with pytest.MonkeyPatch.context() as patch:  # Its templates come with an app of its own.
        patch.setattr("bandit.backends.base.render_to_string", lambda *args: "Hijacked\n")
        configure(SERVICES=[{"BACKEND": "bandit.backends.smtp.HijackSMTPBackend"}])
        yield smtp


@either_delivery
@pytest.mark.parametrize("message_class", [mail.EmailMessage, Signed])
def test_bandits_redirect_works(bandit, configure, delivery, message_class):
    configure(DELIVERY=delivery)
    assert not problems()
    message_class("Receipt", "Thanks", to=[ANN], bcc=[BOB]).send()
    deliver()
    assert [received.recipients for received in bandit.received] == [["staging@example.com"]]


class Archiving(django_smtp.EmailBackend):
    def _send(self, email_message):
        email_message.bcc.append("archive@example.com")
        email_message.extra_headers["X-Archived"] = "yes"
        return super()._send(email_message)


@either_delivery
@pytest.mark.parametrize("message_class", [mail.EmailMessage, Signed])
def test_what_a_service_adds_takes_effect_once(smtp, configure, delivery, message_class):
    configure(DELIVERY=delivery, SERVICES=[smtp_service(smtp, backend=f"{__name__}.Archiving")])
    smtp.fail("DOT", "451 later")
    built = message_class("Receipt", "Thanks", to=[ANN])
    built.send()
    deliver()
    (received,) = smtp.received
    assert received.recipients == [ANN, "archive@example.com"]
    assert received.message.get_all("X-Archived") == ["yes"]
    assert (built.bcc, built.extra_headers) == ([], {})


class Signing(our_smtp.EmailBackend):
    def _send(self, email_message):
        if email_message.subject == "Unsignable":
            raise ValueError("No key")
        mime = email_message.message()
        mime["DKIM-Signature"] = "v=1"
        self.connection.sendmail(email_message.from_email, email_message.to, mime.as_bytes())
        return True


class LoggingIn(our_smtp.EmailBackend):
    def open(self):
        if opened := super().open():
            self.connection.login(*LOGIN)
        return opened


class Tagging(emailit.EmailBackend):
    def send_messages(self, email_messages):
        for one in email_messages:
            one.extra_headers["X-Site"] = "shop"
        return super().send_messages(email_messages)


@pytest.mark.parametrize("role", ["inline", "worker", "alone"])
@pytest.mark.parametrize("message_class", [mail.EmailMessage, Signed])
def test_a_subclass_of_our_transport_signs_in_send(smtp, configure, override, role, message_class):
    if role == "alone":
        override(**mail_settings(f"{__name__}.Signing", host=smtp.host, port=smtp.port))
    else:
        configure(DELIVERY=role, SERVICES=[{"BACKEND": f"{__name__}.Signing"}])
    message_class("Receipt", "Thanks", to=[ANN]).send()
    deliver()
    assert [received.message["DKIM-Signature"] for received in smtp.received] == ["v=1"]


def test_mail_that_a_subclass_cannot_sign_does_not_leave_unsigned(smtp, configure):
    configure(SERVICES=[{"BACKEND": f"{__name__}.Signing"}, {"BACKEND": LOCMEM}])
    with pytest.raises(DeliveryFailed, match="No key"):
        message("Unsignable").send()
    assert (smtp.received, mail.outbox) == ([], [])


def test_a_subclass_of_our_transport_logs_in_its_own_way(guarded, configure):
    server = guarded(password="")
    configure(SERVICES=[{"BACKEND": f"{__name__}.LoggingIn"}])
    assert connection().send_messages([message("A"), message("B")]) == 2
    assert (len(server.received), server.connections) == (2, 1)


def test_a_subclass_of_an_http_transport_is_run_and_keeps_its_key(smtp, server, configure):
    configure(SERVICES=[server.service(f"{__name__}.Tagging")])
    server.answer(drop)
    assert send().status == "sent"
    assert [request.json["headers"] for request in server.requests] == [{"X-Site": "shop"}] * 2
    assert len(set(server.keys)) == 1


class SigningInVain(EmailBackend):
    def _send(self, email_message):
        raise NotImplementedError


class OpeningInVain(EmailBackend):
    def open(self):
        raise NotImplementedError


@pytest.mark.parametrize(
    ("name", "method"), [("SigningInVain", "_send"), ("OpeningInVain", "open")]
)
def test_a_check_says_which_method_of_a_subclass_is_not_run(smtp, override, name, method):
    override(**mail_settings(f"{__name__}.{name}", host=smtp.host, port=smtp.port))
    (problem,) = problems().values()
    assert f"{method}()" in problem.msg
    assert "SERVICES" in problem.hint


@needs_mailers
@pytest.mark.parametrize(
    ("options", "services", "named"),
    [
        ({"host": "news.example.com"}, [{"BACKEND": SMTP, "OPTIONS": {"host": "other"}}], "host"),
        ({"port": 2525, "host": "a"}, [{"BACKEND": SMTP, "OPTIONS": {"port": 25}}], "port"),
        ({"hots": "news.example.com"}, [{"BACKEND": LOCMEM}], "hots"),
        ({"host": "news.example.com", "use_tsl": True}, None, "use_tsl"),
    ],
)
def test_a_mailers_option_is_used_or_refused(override, configure, options, services, named):
    mailers = {"default": {"BACKEND": LOCMEM}, "news": {"BACKEND": BACKEND, "OPTIONS": options}}
    override(MAILERS=mailers)
    configure(SERVICES=services)
    (problem,) = problems().values()
    assert problem.is_serious()
    assert repr(named) in problem.msg


@needs_mailers
@pytest.mark.parametrize(("security", "port"), [("use_tls", 587), ("use_ssl", 465)])
def test_a_mailers_port_follows_its_security(override, security, port):
    override(**mail_settings(host="mail.example.com", **{security: True}))
    assert connection().port == port


@needs_mailers
def test_services_may_replace_the_default_server_with_a_warning(smtp, override, configure):
    configure(SERVICES=[{"BACKEND": LOCMEM}])
    assert list(problems()) == ["W003"]
    override(**mail_settings(hots="mail.example.com"))
    assert list(problems()) == ["E006"]


@pytest.mark.parametrize(
    "setting", [{"ANYMAIL": {"POSTMARK_SERVER_TOKEN": "x"}}, {"AWS_SES_REGION_NAME": "eu-west-1"}]
)
def test_a_check_says_to_list_the_old_backend(smtp, override, configure, setting):
    override(**setting)
    (problem,) = problems().values()
    assert (next(iter(setting)) in problem.msg, "SERVICES" in problem.hint) == (True, True)
    configure(SERVICES=[{"BACKEND": SMTP}])
    assert not problems()


class Unbuildable(BaseEmailBackend):
    def __init__(self, **options):
        raise KeyError("MAIL_TOKEN")


@pytest.mark.parametrize(
    ("service", "named"),
    [
        ({"BACKEND": "anymail.backends.postmark.EmailBackend"}, "server_token"),
        ({"BACKEND": f"{__name__}.Unbuildable"}, "MAIL_TOKEN"),
        ({"BACKEND": SMTP, "KEY_HEADER": "Resend Idempotency: Key"}, "KEY_HEADER"),
        ({"BACKEND": LOCMEM, "KEY_HEADER": "Resend-Idempotency-Key"}, "KEY_HEADER"),
        ({"BACKEND": SMTP, "OPTIONS": {"port": "five"}}, "port"),
        ({"BACKEND": SMTP, "OPTIONS": {"use_tls": True, "ssl_certfile": "/no/such"}}, "certfile"),
        ({"BACKEND": DJANGO_SMTP, "OPTIONS": {"timeout": "30"}}, "timeout"),
    ],
    ids=str,
)
def test_a_wrong_service_is_named_and_costs_no_key(smtp, configure, service, named):
    if not HAS_MAILERS and named == "server_token":
        named = "POSTMARK_SERVER_TOKEN"
    configure(SERVICES=[service])
    problem = problems()["E003"]
    assert named.lower() in f"{problem.msg} {problem.hint}".lower()
    with pytest.raises(ImproperlyConfigured):
        message(key="order-1").send()
    configure(SERVICES=None)
    assert not send(key="order-1").replayed
    assert len(smtp.received) == 1


def test_tasks_need_a_default_queue(smtp, configure, override):
    package = "django.tasks" if django.VERSION >= (6, 0) else "django_tasks"
    backend = {"BACKEND": f"{package}.backends.dummy.DummyBackend"}
    configure(DELIVERY="tasks")
    override(TASKS={"default": backend})
    assert not problems()
    for tasks in [{"default": {**backend, "QUEUES": ["mail"]}}, {"other": backend}]:
        override(TASKS=tasks)
        (problem,) = problems().values()
        assert "'default'" in problem.msg


def test_anymail_status_is_there_after_a_replay(use, server):
    server.answer(use("postmark").bob_refused)
    first, repeat = (message(to=[ANN, BOB], key="order-1") for _ in range(2))
    first.send(), repeat.send()
    for status in (first.anymail_status, repeat.anymail_status):
        assert (status.status, status.recipients[ANN].message_id) == ({"sent", "rejected"}, ID)
        assert status.recipients[BOB].status == "rejected"


@pytest.mark.parametrize(("case", "expected"), [("worker", "queued"), ("backup", "sent")])
def test_anymail_status_is_there_if_anymail_has_not_sent(use, server, configure, case, expected):
    server.answer(use("postmark").bad_key)
    configure(DELIVERY="worker" if case == "worker" else "inline")
    built = message()
    built.send()
    assert (built.anymail_status.status, built.anymail_status.message_id) == ({expected}, None)


def test_anymail_status_is_there_after_a_silent_failure(use, server):
    server.answer(use("postmark", backup=False).bad_key)
    built, mailer = message(), connection()
    mailer.fail_silently = True
    assert mailer.send_messages([built]) == 0
    assert not built.anymail_status.status
