"""Whose fault each SMTP reply is, read alike by our transport and through Django's backend."""

import pytest

from django_idemmail.message.capture import capture
from django_idemmail.transports.attempt import Envelope, Fault
from django_idemmail.transports.wrapped import WrappedBackend
from tests.support.mail import DJANGO_SMTP, SMTP, connection, mail_settings, message


@pytest.fixture(params=[SMTP, DJANGO_SMTP], ids=["ours", "djangos"])
def attempt(request, smtp, override):
    override(**mail_settings(request.param, host=smtp.host, port=smtp.port))
    transport = connection() if request.param == SMTP else WrappedBackend(connection())
    content = capture(message())
    yield lambda: transport.transmit(Envelope(content, "key", content.mailboxes()))
    transport.close()


@pytest.mark.parametrize(
    ("stage", "reply", "fault"),
    [
        ("RCPT", "550 5.1.1 <spam@example.com>: User unknown", Fault.RECIPIENT),
        ("RCPT", "550 5.1.1 <sender@example.com>: User unknown", Fault.RECIPIENT),
        ("RCPT", "550 5.4.1 Recipient address rejected: Access denied", Fault.RECIPIENT),
        ("RCPT", "552 5.2.2 Over quota", Fault.RECIPIENT),
        ("RCPT", "552 No", Fault.RECIPIENT),
        ("DOT", "554 The address is on the suppression list", Fault.RECIPIENT),
        ("RCPT", "452 4.2.2 The inbox is full", Fault.PASSING),
        ("RCPT", "450 4.7.1 Greylisted", Fault.PASSING),
        ("DOT", "451 4.3.0 Queue file write error", Fault.PASSING),
        ("MAIL", "552 5.3.4 Message size exceeds fixed limit", Fault.MESSAGE),
        ("DOT", "554 5.7.1 Looks like spam", Fault.MESSAGE),
        ("DOT", "552 5.5.3 Too many recipients", Fault.MESSAGE),
        ("MAIL", "553 Not owned by this user", Fault.POLICY),
        ("RCPT", "554 5.7.1 <ann@example.com>: Recipient address rejected", Fault.POLICY),
        ("RCPT", "550 5.1.0 <shop@example.com>: Sender address rejected", Fault.POLICY),
        ("DOT", "554 Message rejected: Email address is not verified", Fault.POLICY),
        ("DATA", "550 5.4.5 Daily user sending limit exceeded.", Fault.ACCOUNT),
        ("DOT", "554 5.2.0 STOREDRV.Exception:SubmissionQuotaExceededException", Fault.ACCOUNT),
        ("DOT", "554 Access denied: User is not authorized", Fault.ACCOUNT),
        ("DOT", "454 Throttling failure: Daily message quota exceeded.", Fault.ACCOUNT),
        ("RCPT", "554 5.7.1 <ann@example.com>: Relay access denied", Fault.ACCOUNT),
        ("RCPT", "454 4.7.1 <ann@example.com>: Relay access denied", Fault.ACCOUNT),
        ("RCPT", "550 relay not permitted", Fault.ACCOUNT),
        ("MAIL", "530 5.7.0 Must issue a STARTTLS command first", Fault.ACCOUNT),
        ("DOT", "454 Throttling failure: Maximum sending rate exceeded.", Fault.LOAD),
        ("MAIL", "452 4.3.1 Insufficient system storage", Fault.LOAD),
        ("DOT", "432 4.3.2 Sender thread limit exceeded", Fault.LOAD),
        ("DOT", "432 4.3.2 Concurrent connections limit exceeded", Fault.CONNECTION_LIMIT),
        ("CONNECT", "421 4.7.0 Error: too many connections", Fault.CONNECTION_LIMIT),
        ("MAIL", "421 4.3.2 Shutting down", Fault.OUTAGE),
        ("DOT", "drop", Fault.UNKNOWN),
    ],
)
def test_whose_fault_a_reply_is(smtp, attempt, stage, reply, fault):
    smtp.fail(stage, reply)
    assert attempt().fault is fault


@pytest.mark.parametrize("attempt", [SMTP], indirect=True)
@pytest.mark.parametrize(
    ("reply", "provider_id"),
    [
        ("250 2.0.0 Ok: queued as 4F3A21C0D2", "4F3A21C0D2"),
        ("250 OK id=1rXyZa-0003Qx-2B", "1rXyZa-0003Qx-2B"),
        ("250 Ok 0102018d-6f0c1f3e-77aa-000000", "0102018d-6f0c1f3e-77aa-000000"),
        ("250-queued as em_1\r\n250 queued as em_2", "em_1 em_2"),
        ("250 2.0.0 OK  1700000000 d9443c01a7336.12 - gsmtp", "d9443c01a7336.12"),
        ("250 2.0.0 x9AB1234 Message accepted for delivery", "x9AB1234"),
        ("250 2.0.0 Message accepted for delivery", ""),
        ("250 Great success", ""),
    ],
)
def test_the_id_in_the_final_reply_is_kept(smtp, attempt, reply, provider_id):
    smtp.fail("DOT", reply)
    assert attempt().provider_id == provider_id
