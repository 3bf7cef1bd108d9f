import pytest

from django_idemmail import clock, signals
from django_idemmail.delivery import decisions
from django_idemmail.models import Outage
from tests.delivery.support import ALWAYS, after_a_pass, history, kinds, queued, scheduled, statuses
from tests.providers.server import reply
from tests.support.mail import deliver, send

ANN, BOB, EVE = EVERYONE = ["ann@example.com", "bob@example.com", "eve@example.com"]


@pytest.fixture
def announced():
    heard = []

    def note(result, **kwargs):
        heard.append(result.status)

    outcomes = (signals.email_sent, signals.email_failed, signals.email_unknown)
    for signal in outcomes:
        signal.connect(note)
    yield heard
    for signal in outcomes:
        signal.disconnect(note)


def test_a_plain_success_leaves_no_events_and_no_content(smtp, announced):
    email = after_a_pass()
    assert (email.status, email.content, history(email)) == ("sent", None, [])
    assert (smtp.subjects, announced) == (["Receipt"], ["sent"])


def test_a_passing_refusal_is_retried_later(smtp, deliver_when_due, announced):
    smtp.fail("DOT", "451 greylisted", times=4)
    email = after_a_pass()
    deliver()
    assert (email.status, smtp.received, announced) == ("queued", [], [])
    assert 40 < deliver_when_due(email) <= 60
    assert (email.status, len(smtp.received), announced) == ("sent", 1, ["sent"])
    assert list(email.events.order_by("pk").values_list("kind", "service", "detail")) == [
        *[("deferred", "smtp", "451 greylisted")] * 4,
        ("accepted", "smtp", "250 queued"),
    ]


def test_waits_grow_to_an_hour_and_end_after_five_days(
    smtp, configure, deliver_when_due, travel, announced
):
    configure(RETRY=False)
    smtp.fail("DOT", "451 later", times=ALWAYS)
    email = after_a_pass(key="order-7")
    waits = [deliver_when_due(email) for _ in range(18)]
    assert waits[0] < waits[5] < waits[10] < 2800 < waits[-1] <= clock.HOUR

    travel(5 * clock.DAY - clock.since(email.queued_at) - clock.MINUTE)
    deliver()
    assert send(key="order-7").replayed  # Long past KEY_TTL, but still on its way.
    deliver_when_due(email)
    assert (email.status, email.due_at, announced) == ("failed", None, ["failed"])
    assert email.content
    assert not send(key="order-7").replayed


def test_a_long_retry_after_sets_the_next_attempt(provider, smtp, deliver_when_due):
    provider.answer(reply(429, {"error": "Rate limit exceeded", "retry_after": 7200}))
    email = after_a_pass()
    assert 7100 < deliver_when_due(email) <= 7200
    assert (email.status, len(provider.requests), smtp.received) == ("sent", 2, [])


@pytest.mark.parametrize("refusal", ["550 no such user", "450 mailbox busy"])
def test_one_bad_recipient_is_no_outage(smtp, refusal):
    smtp.fail("RCPT", refusal, matching=BOB, times=ALWAYS)
    queued("Bad", to=[BOB])
    queued("Good")
    deliver()
    assert (smtp.subjects, Outage.objects.count()) == (["Good"], 0)


def test_only_those_refused_for_now_are_retried(smtp, backup, deliver_when_due, announced):
    smtp.fail("RCPT", "452 mailbox full", matching=BOB, times=4)
    smtp.fail("RCPT", "550 no such user", matching=EVE, times=ALWAYS)
    email = after_a_pass(to=EVERYONE)
    assert (email.status, email.pending) == ("sent", [BOB])
    deliver_when_due(email)
    assert [received.recipients for received in smtp.received] == [[ANN], [BOB]]
    assert len({received.message["Message-ID"] for received in smtp.received}) == 1
    assert (email.pending, email.due_at, email.content) == (None, None, None)
    assert (email.refused, announced) == ({EVE: [550, "no such user"]}, ["sent"])


def test_the_remaining_recipients_sit_out_an_outage(smtp, backup, deliver_when_due):
    smtp.fail("RCPT", "452 mailbox full", matching=BOB, times=4)
    email = after_a_pass(to=[ANN, BOB])
    smtp.stop()
    deliver_when_due(email)
    smtp.start()
    deliver_when_due(email)
    assert [received.recipients for received in smtp.received] == [[ANN], [BOB]]
    assert not backup.received


def test_giving_up_on_one_recipient_leaves_the_email_sent(smtp, travel):
    smtp.fail("RCPT", "452 mailbox full", matching=BOB, times=ALWAYS)
    email = after_a_pass(to=[ANN, BOB])
    travel(5 * clock.DAY)
    deliver()
    email.refresh_from_db()
    assert (email.status, email.due_at, list(email.refused)) == ("sent", None, [BOB])
    assert len(smtp.received) == 1


def test_scheduled_mail_waits_for_its_time(smtp, travel):
    scheduled(10 * clock.DAY)
    travel(10 * clock.DAY - 30)
    deliver()
    assert statuses() == {"scheduled": 1}
    travel(30)
    deliver()
    assert (statuses(), len(smtp.received)) == ({"sent": 1}, 1)


def test_the_five_days_count_from_the_scheduled_time(smtp, deliver_when_due):
    smtp.fail("DOT", "451 later", times=4)
    email = scheduled(10 * clock.DAY)
    deliver_when_due(email)
    assert deliver_when_due(email) <= 60
    assert email.status == "sent"


def test_mail_that_is_canceled_after_a_worker_took_it_stays_unsent(smtp, configure):
    configure(CONNECTIONS=1)
    queued("First")
    second = queued("Second")

    def cancel(**kwargs):
        decisions.cancel(second, "ann")

    signals.email_sent.connect(cancel)
    deliver()
    signals.email_sent.disconnect(cancel)
    assert (smtp.subjects, kinds(second)) == (["First"], ["canceled"])
