"""Exactly once, where the provider takes a key."""

import threading
from uuid import UUID

import pytest

from django_idemmail import clock
from django_idemmail.exceptions import DeliveryFailed, DeliveryUnknown
from django_idemmail.models import Email
from tests.delivery.support import ALWAYS, after_a_pass
from tests.providers.server import drop, reply
from tests.services import scripts
from tests.services.scripts import ANN, BOB
from tests.support.mail import DJANGO_SMTP, SMTP, deliver, message, send, smtp_service
from tests.support.processes import wait_until

HEADER = "Resend-Idempotency-Key"
ALREADY_SEEN = {
    "brevo": reply(400, {"code": "duplicate_parameter", "message": "Already processed"}),
    "resend": scripts.resend_error(409, "invalid_idempotent_request"),
    "sparkpost": scripts.sparkpost_error(409, "1600"),
}
each_provider = pytest.mark.parametrize("name", list(ALREADY_SEEN))


def key_of(request):
    return request.key or str(UUID(request.json["headers"]["idempotencyKey"]))


def elaborate():
    """Has MIME boundaries, in itself and in what is attached."""
    html = [("<p>Hi</p>", "text/html")]
    forwarded = ("old.eml", message("Old", alternatives=html), "message/rfc822")
    return {"to": [ANN, BOB], "alternatives": html, "attachments": [forwarded]}


@each_provider
def test_a_later_run_repeats_the_request_byte_for_byte(use, server, smtp, configure, travel, name):
    use(name)
    configure(DELIVERY="worker", RETRY=False)
    server.answer(drop)
    assert after_a_pass(**elaborate()).status == "queued"
    travel(2 * clock.MINUTE)
    deliver()
    first, second = server.requests
    assert (key_of(first), first.body) == (key_of(second), second.body)
    assert (Email.objects.get().status, smtp.received) == ("sent", [])


@each_provider
def test_each_email_has_a_key_of_its_own(use, server, name):
    use(name)
    send("One", to=[ANN, BOB]), send("Two", to=[ANN, BOB])
    assert len(set(map(key_of, server.requests))) == 2


def test_brevo_gets_its_key_even_if_esp_extra_replaces_the_headers(use, server):
    use("brevo")
    send(esp_extra={"headers": {"X-Order": "1"}})
    assert list(server.requests[0].json["headers"]) == ["X-Order", "idempotencyKey"]


@each_provider
def test_already_seen_settles_a_doubt(use, server, configure, travel, name):
    use(name)
    server.answer(drop, ALREADY_SEEN[name])
    assert send("At once").status == "sent"

    configure(DELIVERY="worker", RETRY=False)
    server.answer(drop, ALREADY_SEEN[name])
    email = after_a_pass("Later")
    travel(2 * clock.MINUTE)
    deliver()
    email.refresh_from_db()
    assert (email.status, len(server.requests)) == ("sent", 4)


@each_provider
def test_already_seen_proves_nothing_of_a_first_request(use, server, smtp, name):
    use(name)
    server.answer(ALREADY_SEEN[name])
    with pytest.raises(DeliveryFailed):
        message().send()
    assert not smtp.received


@pytest.mark.parametrize(
    ("name", "running"),
    [
        ("resend", scripts.resend_error(409, "concurrent_idempotent_requests")),
        ("sparkpost", scripts.sparkpost_error(409, "1601")),
    ],
)
def test_a_request_that_is_still_running_is_asked_about_again(use, server, name, running):
    use(name)
    server.answer(drop, running)
    assert send(to=[ANN, BOB]).status == "sent"
    assert len(server.requests) == 3


@pytest.mark.parametrize(
    ("name", "later", "status"),
    [
        ("brevo", 13 * clock.MINUTE, "sent"),
        ("brevo", 15 * clock.MINUTE, "unknown"),
        ("resend", 22 * clock.HOUR, "sent"),
        ("resend", 24 * clock.HOUR, "unknown"),
        ("sparkpost", 24 * clock.HOUR, "unknown"),
    ],
)
def test_each_provider_has_its_own_window(use, server, configure, travel, name, later, status):
    use(name)
    configure(DELIVERY="worker", RETRY=False)
    server.answer(drop)
    after_a_pass()
    travel(later)
    deliver()
    assert (Email.objects.get().status, len(server.requests)) == (status, 1 + (status == "sent"))


@pytest.mark.providers
@each_provider
@pytest.mark.parametrize("delivery", ["inline", "worker"])
def test_a_crash_ends_as_sent(processes, use, server, configure, travel, name, delivery):
    use(name)
    configure(DELIVERY=delivery)
    killed = threading.Event()
    server.answer(lambda handler: killed.wait(60))
    process = processes.script(f"send(to={[ANN, BOB]}, key='order-1'); deliver()")
    wait_until(lambda: server.requests)
    process.kill()
    killed.set()
    travel(6 * clock.MINUTE)
    deliver()
    first, second = server.requests
    assert (key_of(first), first.body) == (key_of(second), second.body)
    assert Email.objects.get().status == "sent"


@pytest.fixture(params=[SMTP, DJANGO_SMTP], ids=["ours", "djangos"])
def keyed(request, db, smtp, configure):
    configure(SERVICES=[{**smtp_service(smtp, backend=request.param), "KEY_HEADER": HEADER}])
    return smtp


def test_smtp_repeats_a_lost_reply_under_its_key(keyed, configure, travel):
    keyed.lose_reply()
    assert send().status == "sent"

    configure(DELIVERY="worker", RETRY=False)
    keyed.lose_reply()
    email = after_a_pass(**elaborate())
    travel(2 * clock.MINUTE)
    deliver()
    email.refresh_from_db()
    assert email.status == "sent"
    one, again, two, once_more = keyed.received
    assert (one.data, two.data) == (again.data, once_more.data)
    assert None is not one.message[HEADER] != two.message[HEADER]


def test_smtp_gives_up_after_a_day(keyed, configure, travel):
    configure(DELIVERY="worker", RETRY=False)
    keyed.lose_reply()
    after_a_pass()
    travel(clock.DAY)
    deliver()
    assert (Email.objects.get().status, len(keyed.received)) == ("unknown", 1)


def test_the_rest_of_the_recipients_do_not_pass_for_a_repeat(keyed):
    keyed.fail("RCPT", "452 4.5.3 Too many recipients", matching=BOB)
    send(to=[ANN, BOB])
    assert [mail.recipients for mail in keyed.received] == [[ANN], [BOB]]
    assert len({mail.message[HEADER] for mail in keyed.received}) == 2


def test_a_messages_own_key_header_stays_the_only_one(keyed):
    send(headers={HEADER.lower(): "mine"})
    assert keyed.received[0].message.get_all(HEADER) == ["mine"]


def test_smtp_with_no_key_header_is_not_repeated(db, smtp):
    smtp.lose_reply(times=ALWAYS)
    with pytest.raises(DeliveryUnknown):
        message().send()
    assert len(smtp.received) == 1
