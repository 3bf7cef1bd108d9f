"""What several emails show that one cannot, and what is then told of the service."""

import json

import pytest

from django_idemmail import clock
from django_idemmail.exceptions import DeliveryError, DeliveryFailed, DeliveryUnknown
from django_idemmail.models import Outage
from tests.admin.support import url, words
from tests.admin.test_monitoring import health, states
from tests.delivery.support import ALWAYS, after_a_pass, queue_many, statuses
from tests.providers.server import page, reply
from tests.services.scripts import postmark_error
from tests.support.mail import connection, deliver, message, send, smtp_service

pytestmark = pytest.mark.django_db


def attempt(*args, **fields):
    built = message(*args, **fields)
    try:
        built.send()
    except DeliveryError:
        assert built.idemmail_status.status != "sent"
    return built.idemmail_status.status


def test_a_5xx_costs_a_queue_only_a_few_emails(use, server, smtp, configure):
    use("postmark")
    configure(DELIVERY="worker")
    server.otherwise = page(503)
    queue_many(200)
    deliver()
    assert (statuses(), len(smtp.received)) == ({"unknown": 3, "sent": 197}, 197)


def test_with_no_backup_few_emails_are_spent_on_probes(use, server, configure, travel):
    script = use("postmark", backup=False)
    configure(DELIVERY="worker")
    server.otherwise = page(503)
    queue_many(30)
    for _ in range(60):
        deliver()
        travel(clock.MINUTE)
    assert statuses()["unknown"] == len(server.requests) <= 12
    server.otherwise = script.accepted
    travel(15 * clock.MINUTE)
    deliver()
    assert set(statuses()) == {"sent", "unknown"}


def test_inline_mail_reaches_the_backup_once_the_outage_is_known(use, server, smtp, travel):
    script = use("postmark")
    server.otherwise = page(502)
    assert [attempt(str(n)) for n in range(6)] == ["unknown"] * 3 + ["sent"] * 3
    assert (len(server.requests), len(smtp.received)) == (3, 3)
    server.otherwise = script.accepted
    travel(2 * clock.MINUTE)
    send("Later")
    assert (len(server.requests), Outage.objects.count()) == (4, 0)


def test_a_callers_batch_is_not_used_up(use, server):
    use("postmark", backup=False)
    server.otherwise = page(502)
    with pytest.raises(DeliveryUnknown):
        connection().send_messages([message(str(n)) for n in range(20)])
    assert statuses() == {"unknown": 3, "failed": 17}


def test_doubts_between_successes_are_no_outage(use, server):
    script = use("postmark")
    server.answer(*[page(502), page(502), script.accepted] * 3)
    assert [attempt(str(n)) for n in range(9)] == ["unknown", "unknown", "sent"] * 3
    assert len(server.requests) == 9


def test_a_caller_waits_for_room_only_once_in_a_batch(use, server):
    use("postmark", backup=False)
    server.otherwise = reply(429)
    with pytest.raises(DeliveryFailed):
        connection().send_messages([message(str(n)) for n in range(20)])
    assert (statuses(), len(server.requests)) == ({"failed": 20}, 9)


@pytest.mark.parametrize("refusal", [postmark_error(400), reply(403, b"Forbidden", "text/plain")])
def test_one_refusal_for_several_recipients_is_about_the_account(use, server, configure, refusal):
    use("postmark", backup=False)
    configure(DELIVERY="worker")
    server.otherwise = refusal
    ends = [after_a_pass(to=[f"user{n}@example.com"]).status for n in range(5)]
    assert ends == ["failed"] * 2 + ["held"] * 3


@pytest.mark.parametrize(
    ("recipients", "refusal"), [("aaaa", "554 5.7.1 Denied"), ("abcd", "554 5.7.1 Looks like spam")]
)
def test_refusals_of_one_recipient_or_of_the_content_are_not(smtp, configure, recipients, refusal):
    configure(DELIVERY="worker")
    smtp.fail("DOT", refusal, times=ALWAYS)
    for number, name in enumerate(recipients):
        after_a_pass(str(number), to=[f"{name}@example.com"])
    assert (statuses(), Outage.objects.count()) == ({"failed": 4}, 0)


@pytest.mark.parametrize("delivery", ["inline", "worker"])
@pytest.mark.parametrize("refusal", ["451 4.3.0 Disk full", "554 5.6.0 Disk full"])
def test_health_tells_when_all_mail_is_refused(admin_client, smtp, configure, delivery, refusal):
    send("Fine")
    configure(DELIVERY=delivery)
    smtp.fail("DOT", refusal, times=ALWAYS)
    for number in range(3):
        attempt(str(number))
    deliver()
    status, printed = health()
    assert (status, "smtp: failing" in printed, refusal in printed) == (1, True, True)
    assert json.loads(health("--json")[1])["ok"] is False
    overview = words(admin_client.get(url("overview_changelist")))
    for told in ("No recent email has got through smtp", "Taking no mail smtp", refusal):
        assert told in overview

    smtp.recover()
    after_a_pass("Fine again")
    assert (health()[0], states()) == (0, {"smtp": "up"})


def test_health_tells_when_the_only_mail_is_deferred_or_held(smtp, configure, travel):
    configure(DELIVERY="worker")
    smtp.fail("DOT", "451 later", times=ALWAYS)
    after_a_pass()
    assert (health()[0], states()) == (1, {"smtp": "failing"})
    smtp.stop()
    travel(2 * clock.MINUTE)
    deliver()
    assert (health()[0], states()) == (1, {"smtp": "down"})


def test_health_passes_while_a_backup_takes_the_mail(smtp, start_smtp, configure):
    configure(SERVICES=[smtp_service(smtp, "primary"), smtp_service(start_smtp(), "backup")])
    smtp.fail("DOT", "451 later", times=ALWAYS)
    for number in range(3):
        send(str(number))
    assert (health()[0], states()) == (0, {"primary": "failing", "backup": "up"})


def test_health_passes_over_one_bad_address_or_one_deferral_among_others(smtp):
    smtp.fail("RCPT", "550 no such user")
    attempt("Typo")
    assert health()[0] == 0
    send("Fine")
    smtp.fail("RCPT", "450 greylisted", times=ALWAYS)
    attempt("Greylisted")
    assert (health()[0], states()) == (0, {"smtp": "up"})
