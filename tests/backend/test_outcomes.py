import copy
import pickle
import smtplib
import sys
import threading
import time

import pytest
from django.views.debug import ExceptionReporter

from django_idemmail import signals
from django_idemmail.exceptions import (
    DeliveryFailed,
    DeliveryUnknown,
    IdemmailError,
    IdempotencyConflict,
)
from django_idemmail.models import Email, IdempotencyKey
from example_project.smtp_server import DROP
from tests.support.mail import connection, deliver, mail_settings, message, send, smtp_service

pytestmark = pytest.mark.django_db


def history(status):
    return list(
        Email.objects.get(pk=status.id).events.order_by("pk").values_list("kind", flat=True)
    )


@pytest.mark.parametrize("stage", ["CONNECT", "MAIL", "RCPT", "DATA", "DOT"])
def test_a_passing_refusal_is_retried(smtp, stage):
    smtp.fail(stage, "451 try later", times=3)
    status = send(key="k")
    assert len(smtp.received) == 1
    assert history(status)[1:] == [history(status)[0]] * 2 + ["accepted"]


@pytest.mark.parametrize("stage", ["CONNECT", "MAIL", "RCPT", "DATA"])
def test_a_connection_cut_before_the_content_is_retried(smtp, stage):
    smtp.fail(stage, DROP)
    assert send().status == "sent"
    assert len(smtp.received) == 1


@pytest.mark.parametrize(("retry", "attempts"), [({"base_delay": 0}, 4), (False, 1)])
def test_a_failure_frees_the_key(smtp, configure, retry, attempts):
    configure(RETRY=retry)
    smtp.fail("DOT", "451 try later", times=attempts)
    failing = message(key="k")
    with pytest.raises(DeliveryFailed, match="451 try later") as raised:
        failing.send()
    assert isinstance(raised.value, smtplib.SMTPDataError)
    assert raised.value.smtp_code == 451
    assert failing.idemmail_status.status == "failed"
    assert history(failing.idemmail_status) == ["deferred"] * attempts
    assert not IdempotencyKey.objects.exists()
    assert not send(key="k").replayed
    deliver()
    assert len(smtp.received) == 1


def test_a_refused_connection_is_a_failure_and_a_retry_sends(smtp):
    smtp.stop()
    with pytest.raises(ConnectionRefusedError) as raised:
        message(key="k").send()
    assert isinstance(raised.value, DeliveryFailed)
    smtp.start()
    assert not send(key="k").replayed


def test_all_recipients_refused_is_a_failure(smtp):
    smtp.fail("RCPT", "550 no such user", times=2)
    with pytest.raises(smtplib.SMTPRecipientsRefused) as raised:
        message(cc=["bob@example.com"]).send()
    refusal = (550, b"no such user")
    assert raised.value.recipients == {"ann@example.com": refusal, "bob@example.com": refusal}
    assert Email.objects.get().attempts == 1


def test_one_refused_recipient_is_recorded_and_logged(smtp, caplog):
    smtp.fail("RCPT", "550 no such user", matching="bob")
    assert send(cc=["bob@example.com"]).status == "sent"
    assert Email.objects.get().refused == {"bob@example.com": [550, "no such user"]}
    assert "bob@example.com: 550 no such user" in caplog.text


def test_only_recipients_refused_for_now_are_retried(smtp, travel):
    smtp.fail("RCPT", "550 no such user", matching="bob", times=9)
    smtp.fail("RCPT", "452 mailbox full", matching="cat", times=4)
    assert send(key="k", cc=["bob@example.com", "cat@example.com"]).status == "sent"
    assert send(key="k", cc=["bob@example.com", "cat@example.com"]).replayed
    travel(61)
    deliver()
    first, second = smtp.received
    assert (first.recipients, second.recipients) == (["ann@example.com"], ["cat@example.com"])
    assert first.message["Message-ID"] == second.message["Message-ID"]
    email = Email.objects.get()
    assert (email.status, list(email.refused)) == ("sent", ["bob@example.com"])
    assert email.content is email.due_at is None


@pytest.mark.parametrize("reply", [DROP, "garbage", "354 what?", "250 " + "x" * 9000])
def test_a_lost_reply_is_unknown_once_and_never_tried_elsewhere(
    smtp, start_smtp, configure, caplog, travel, reply
):
    backup = start_smtp()
    configure(SERVICES=[smtp_service(smtp), smtp_service(backup)])
    smtp.fail("DOT", reply, keep=True)
    with pytest.raises(DeliveryUnknown) as raised:
        message(key="k").send()
    assert not isinstance(raised.value, DeliveryFailed)
    assert [record.levelname for record in caplog.records] == ["ERROR"]
    travel(3600)
    deliver()
    repeat = send(key="k")
    assert (repeat.status, repeat.replayed) == ("unknown", True)
    assert (len(smtp.received), backup.connections) == (1, 0)
    assert Email.objects.get().content is not None


def test_the_final_reply_may_take_longer_than_the_timeout(smtp, configure):
    configure(TIMEOUT=1)
    smtp.fail("DOT", before=lambda: time.sleep(1.2))
    assert send().status == "sent"


def test_a_reply_that_never_comes_is_unknown_and_the_smtp_timeout_wins(smtp, override, configure):
    configure(TIMEOUT=600)
    override(**mail_settings(host=smtp.host, port=smtp.port, timeout=0.3))
    answer = threading.Event()
    smtp.fail("DOT", before=lambda: answer.wait(30))
    with pytest.raises(smtplib.SMTPServerDisconnected) as raised:
        message().send()
    answer.set()
    assert isinstance(raised.value, DeliveryUnknown)


@pytest.mark.parametrize("reply", ["451 later", "554 no"])
def test_a_backup_takes_what_the_primary_certainly_did_not(smtp, start_smtp, configure, reply):
    backup = start_smtp()
    configure(SERVICES=[smtp_service(smtp, "main"), smtp_service(backup, "spare")])
    smtp.fail("DOT", reply, times=9)
    status = send()
    assert (len(smtp.received), len(backup.received)) == (0, 1)
    assert history(status)[-2:] == ["failover", "accepted"]
    assert Email.objects.get().service == "spare"


def test_fail_silently_hides_delivery_errors_but_not_mistakes(smtp):
    backend = connection()
    backend.fail_silently = True
    smtp.fail("DOT", "554 no")
    smtp.lose_reply()
    assert backend.send_messages([message("a")]) == 0
    assert backend.send_messages([message("b", key="k")]) == 0
    assert sorted(Email.objects.values_list("status", flat=True)) == ["failed", "unknown"]
    with pytest.raises(IdempotencyConflict):
        backend.send_messages([message("c", key="k")])


@pytest.mark.parametrize("fault", ["refused", "recipients", "lost"])
@pytest.mark.parametrize("clone", [copy.copy, lambda error: pickle.loads(pickle.dumps(error))])
def test_errors_survive_pickling(smtp, fault, clone):
    faults = {
        "refused": smtp.stop,
        "recipients": lambda: smtp.fail("RCPT", "550 no"),
        "lost": smtp.lose_reply,
    }
    faults[fault]()
    with pytest.raises(IdemmailError) as raised:
        message().send()
    error, twin = raised.value, clone(raised.value)
    assert (type(twin), str(twin), vars(twin)) == (type(error), str(error), vars(error))
    assert twin.errno == error.errno == error.__cause__.errno


def test_signals_tell_each_outcome_and_cannot_change_it(smtp):
    heard = []

    def receiver(signal, result, **kwargs):
        heard.append((signal, result.status, result.replayed))
        raise RuntimeError("a careless receiver")

    every = [
        signals.email_sent,
        signals.email_replayed,
        signals.email_failed,
        signals.email_unknown,
    ]
    for signal in every:
        signal.connect(receiver)
    try:
        send()
        send()
        smtp.fail("DOT", "554 no")
        smtp.lose_reply()
        for error in (DeliveryFailed, DeliveryUnknown):
            with pytest.raises(error):
                message("Other").send()
    finally:
        for signal in every:
            signal.disconnect(receiver)
    statuses = ["sent", "sent", "failed", "unknown"]
    assert heard == list(zip(every, statuses, [False, True, False, False], strict=True))


@pytest.mark.parametrize("count", [1, 2])
def test_credentials_and_bodies_stay_out_of_logs_and_reports(
    start_smtp, override, configure, caplog, count
):
    server = start_smtp(login=("ann", "right"))
    password, body = "wrong"[::-1], "reset link"[::-1]
    override(**mail_settings(host=server.host, port=server.port, username="ann", password=password))
    try:
        connection().send_messages([message(str(n), body) for n in range(count)])
    except DeliveryFailed:
        frames = ExceptionReporter(None, *sys.exc_info()).get_traceback_frames()
    ours = str([frame["vars"] for frame in frames if frame["filename"] != __file__])
    for secret in (password, body):
        assert secret not in ours + caplog.text
    assert "535" in caplog.text
