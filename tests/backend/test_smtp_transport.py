"""The SMTP transport as a backend of its own, with no database."""

import select
import smtplib
import ssl
from concurrent.futures import ThreadPoolExecutor

import pytest
import trustme
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult
from django.core import mail

from django_idemmail.exceptions import DeliveryFailed, DeliveryUnknown
from django_idemmail.transports.smtp import pool
from tests.support.mail import HAS_MAILERS, SMTP, connection, mail_settings, message
from tests.support.processes import output, wait_until
from tests.support.redis import free_port


@pytest.fixture
def use(override, configure):
    def point_at(server, **options):
        override(**mail_settings(SMTP, host="127.0.0.1", port=server.port, **options))
        return server

    return point_at


@pytest.fixture
def tls(tmp_path, monkeypatch):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    return context


@pytest.mark.parametrize(("pipelining", "round_trips"), [(True, 2), (False, 6)])
def test_a_kept_connection_takes_two_round_trips(start_smtp, use, pipelining, round_trips):
    server = use(start_smtp(pipelining=pipelining))
    message().send()
    before = server.round_trips
    message(cc=["bob@example.com"], bcc=["cat@example.com"]).send()
    assert server.round_trips - before == round_trips
    assert (server.connections, len(server.received)) == (1, 2)


@pytest.mark.parametrize("pipelining", [True, False])
def test_a_connection_serves_on_after_every_recipient_was_refused(start_smtp, use, pipelining):
    server = use(start_smtp(pipelining=pipelining))
    server.fail("RCPT", "550 no")
    with pytest.raises(smtplib.SMTPRecipientsRefused):
        message().send()
    assert message().send() == 1
    assert server.connections == 1


def test_no_content_follows_a_go_ahead_for_no_recipient(start_smtp, use):
    server = use(start_smtp())
    server.fail("RCPT", "550 no")
    server.fail("DATA", "354 go ahead")
    with pytest.raises(DeliveryFailed):
        message().send()
    assert not server.received


@pytest.mark.parametrize("staleness", ["cut", "421", "451"])
def test_a_stale_connection_is_replaced_without_a_retry(start_smtp, use, configure, staleness):
    configure(RETRY=False)
    server = use(start_smtp())
    message().send()
    if staleness == "cut":
        server.drop_connections()
    else:
        server.fail("MAIL", f"{staleness} idle for too long")
    assert message().send() == 1
    assert (server.connections, len(server.received)) == (2, 2)


def short_lived(use, server):
    use(server, keep_alive=0.1)
    # Before MAILERS, no setting of Django's can carry this option.
    return connection() if HAS_MAILERS else mail.get_connection(keep_alive=0.1)


def test_an_idle_connection_closes_by_itself(start_smtp, use):
    backend = short_lived(use, server := start_smtp())
    backend.send_messages([message()])
    wait_until(lambda: "QUIT" in server.commands)
    backend.send_messages([message()])
    assert server.connections == 2


def test_a_connection_in_use_is_retired_by_age(start_smtp, use, monkeypatch):
    monkeypatch.setattr(pool, "AGE_LIMIT", 0)
    backend = short_lived(use, server := start_smtp())
    wait_until(lambda: backend.send_messages([message()]) and server.connections > 1)
    assert "QUIT" in server.commands


def test_a_refusal_of_one_connection_too_many_uses_up_no_retry(start_smtp, use, configure):
    configure(RETRY=False)
    server = use(start_smtp())
    server.fail("CONNECT", "421 4.7.0 Error: too many connections from you", times=2)
    assert message().send() == 1


def test_a_server_that_hangs_up_before_the_dot_leaves_no_doubt(start_smtp, use):
    server = use(start_smtp())
    backend = connection()
    attempt = backend.begin(backend._envelope(message()))
    server.drop_connections()
    select.select([attempt.connection.sock], [], [], 30)
    assert attempt.finish().verdict == "deferred"


def test_an_abandoned_attempt_sends_nothing(start_smtp, use):
    server = use(start_smtp())
    backend = connection()
    backend.begin(backend._envelope(message("Abandoned"))).abandon()
    message().send()
    assert server.subjects == ["Receipt"]


@pytest.mark.parametrize("mode", ["use_tls", "use_ssl"])
def test_tls_and_auth(start_smtp, use, tls, mode):
    server = start_smtp(tls=tls, implicit_tls=mode == "use_ssl", login=("ann", "secret"))
    use(server, username="ann", password="secret", **{mode: True})
    assert connection().send_messages([message(), message()]) == 2
    assert server.connections == 1
    assert ("STARTTLS" in server.commands) == (mode == "use_tls")


def test_an_untrusted_or_missing_certificate_stops_the_mail(start_smtp, use, tls, monkeypatch):
    monkeypatch.delenv("SSL_CERT_FILE")
    for context, error in [(tls, ssl.SSLCertVerificationError), (None, smtplib.SMTPException)]:
        server = use(start_smtp(tls=context), use_tls=True)
        with pytest.raises(error) as raised:
            message().send()
        assert isinstance(raised.value, DeliveryFailed)
        assert (server.connections, server.received) == (1, [])


def test_accounts_do_not_share_connections(start_smtp, use):
    server = use(start_smtp(login=("ann", "secret")), username="ann", password="secret")
    message().send()
    use(server, username="ann", password="wrong")
    with pytest.raises(smtplib.SMTPAuthenticationError):
        connection().open()
    with pytest.raises(smtplib.SMTPAuthenticationError):
        message().send()


def test_it_retries_refusals_but_never_doubt(start_smtp, use):
    server = use(start_smtp())
    server.fail("RCPT", "451 later", matching="bob")
    assert message(key="private", cc=["bob@example.com"]).send() == 1
    assert [mail.recipients for mail in server.received] == [
        ["ann@example.com"],
        ["bob@example.com"],
    ]
    server.lose_reply()
    with pytest.raises(DeliveryUnknown):
        message().send()
    assert len(server.received) == 3


def test_threads_share_the_pool(start_smtp, use):
    server = use(start_smtp())
    with connection() as backend, ThreadPoolExecutor(6) as threads:
        counts = threads.map(lambda n: backend.send_messages([message(str(n))]), range(60))
        assert sum(counts) == 60
    assert sorted(map(int, server.subjects)) == list(range(60))
    assert server.connections <= 6


def test_a_forked_child_leaves_its_parents_connection_alone(start_smtp, use, processes):
    server = use(start_smtp())
    code = """
        import os, sys
        message("parent").send()
        if not os.fork():
            message("child").send()
            sys.exit()
        os.wait()
        message("parent again").send()
    """
    output(processes.script(code))
    assert server.subjects == ["parent", "child", "parent again"]
    assert server.connections == 2


@pytest.mark.filterwarnings("ignore:Session.login_data")
def test_against_an_independent_server(use, tls):
    received = []

    class Handler:
        async def handle_DATA(self, server, session, envelope):
            received.append(envelope)
            return "250 OK"

    port = free_port()
    server = Controller(
        Handler(),
        "127.0.0.1",
        port,
        ready_timeout=30,
        tls_context=tls,
        require_starttls=True,
        auth_required=True,
        authenticator=lambda *args: AuthResult(success=args[-1].password == b"secret"),
    )
    server.start()
    try:
        use(server, use_tls=True, username="ann", password="secret")
        assert connection().send_messages([message(body=".\n.dot"), message()]) == 2
    finally:
        pool.close_all()
        server.stop()
    assert [envelope.rcpt_tos for envelope in received] == [["ann@example.com"]] * 2
    assert b"\r\n\r\n.\r\n.dot\r\n" in received[0].content
