"""Moving to the next service, and the doubt that forbids it."""

import pytest

from django_idemmail import clock
from django_idemmail.models import Email, Outage
from tests.delivery.support import ALWAYS, after_a_pass, history, kinds, queue_many, statuses
from tests.providers.server import accept, drop, page, reply
from tests.support.mail import deliver, send, smtp_service


@pytest.mark.parametrize(
    ("fault", "attempts", "down"),
    [
        (("DOT", "554 no thanks"), ["rejected"], False),
        (("MAIL", "530 log in first"), ["denied"], True),
        (("CONNECT", "421 closing"), ["unreachable"] * 4, True),
    ],
)
def test_the_backup_takes_over(smtp, backup, fault, attempts, down):
    smtp.fail(*fault, times=ALWAYS)
    email = after_a_pass()
    assert (email.status, email.service, len(backup.received)) == ("sent", "backup", 1)
    assert history(email) == [
        *((kind, "primary") for kind in attempts),
        ("failover", "backup"),
        ("accepted", "backup"),
    ]
    assert Outage.objects.exists() == down


def test_a_passing_refusal_is_sat_out(smtp, backup):
    smtp.fail("DOT", "451 later", times=ALWAYS)
    assert (after_a_pass().status, backup.received) == ("queued", [])


def test_rejected_by_all(smtp, backup):
    for server in (smtp, backup):
        server.fail("DOT", "554 no thanks")
    email = after_a_pass(key="order-7")
    assert (email.status, kinds(email)) == ("failed", ["rejected", "failover", "rejected"])
    assert not send(key="order-7").replayed


def test_what_one_service_cannot_carry_goes_to_the_next(provider, smtp):
    email = after_a_pass(alternatives=[("BEGIN:VCALENDAR", "text/calendar")])
    assert (email.status, provider.requests, len(smtp.received)) == ("sent", [], 1)
    assert "cannot carry" in email.events.get(kind="rejected").detail


def test_a_down_primary_is_spared_until_it_is_back(smtp, backup, travel):
    smtp.fail("MAIL", "530 log in first", times=ALWAYS)
    subjects = queue_many(40)
    deliver()
    assert sorted(backup.subjects) == subjects
    assert smtp.connections < 20
    smtp.recover()
    travel(61)
    assert (after_a_pass("Later").service, Outage.objects.count()) == ("primary", 0)


def test_a_busy_provider_gets_no_more_than_the_policys_attempts(provider, smtp):
    provider.otherwise = reply(503, {"error": "Idempotency unavailable"}, Retry_After="90")
    subjects = queue_many(5)
    deliver()
    assert sorted(smtp.subjects) == subjects
    assert len(provider.keys) == len(set(provider.keys))


def test_a_lost_smtp_reply_ends_in_unknown(smtp, backup, travel):
    smtp.lose_reply()
    email = after_a_pass(key="order-7")
    assert (email.status, history(email)) == ("unknown", [("ambiguous", "primary")])
    travel(clock.HOUR)
    deliver()
    assert send(key="order-7").status == "unknown"
    assert (len(smtp.received), backup.received) == (1, [])


@pytest.mark.parametrize(
    ("later", "status"),
    [(reply(401), "queued"), (reply(429), "queued"), (page(502), "queued"), (page(400), "unknown")],
)
def test_doubt_keeps_an_email_with_its_service(provider, smtp, later, status):
    provider.answer(drop)
    provider.otherwise = later
    email = after_a_pass(key="order-7")
    assert (email.status, email.service, smtp.received) == (status, "emailit", [])
    assert send(key="order-7").replayed


def test_a_later_answer_ends_the_doubt(provider, smtp, deliver_when_due):
    provider.otherwise = drop
    email = after_a_pass()
    provider.otherwise = accept
    deliver_when_due(email)
    assert (email.status, email.doubted_at, smtp.received) == ("sent", None, [])
    assert len({(request.key, request.body) for request in provider.requests}) == 1


def test_doubt_is_retried_for_23_hours(provider, smtp, travel, deliver_when_due):
    provider.otherwise = drop
    email = after_a_pass()
    travel(23 * clock.HOUR - clock.MINUTE)
    deliver()
    asked = len(provider.requests)
    assert (statuses(), asked) == ({"queued": 1}, 5)
    provider.otherwise = accept
    deliver_when_due(email)
    assert (email.status, len(provider.requests), smtp.received) == ("unknown", asked, [])
    assert "forgotten its key" in email.events.latest("pk").detail


def test_doubt_outlives_its_service(provider, smtp, configure, deliver_when_due):
    provider.otherwise = drop
    email = after_a_pass()
    configure(SERVICES=[smtp_service(smtp)])
    deliver_when_due(email)
    assert (email.status, smtp.received) == ("unknown", [])
    assert "'emailit' is gone" in email.events.latest("pk").detail


def test_other_mail_leaves_while_one_email_is_in_doubt(provider, smtp, configure):
    configure(CONNECTIONS=1)
    provider.otherwise = lambda handler: (
        page(500) if b"Receipt 000" in handler.received.body else accept
    )(handler)
    queue_many(4)
    deliver()
    assert statuses() == {"queued": 1, "sent": 3}
    assert "HTTP 500" in Email.objects.get(status="queued").events.latest("pk").detail
