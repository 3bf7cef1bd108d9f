from datetime import UTC, datetime, timedelta
from itertools import permutations
from uuid import uuid4

import pytest
from django.core.management import call_command
from django.db import connection, transaction
from django.db.models.signals import post_init

from django_idemmail import clock, record_event, signals, suppress
from django_idemmail.database import Database
from django_idemmail.models import Delivery, Email, FurtherProviderId, Report, Suppression
from django_idemmail.tracking.events import TrackingEvent
from django_idemmail.tracking.matching import look_up
from tests.providers.server import drop
from tests.support.documents import run_examples
from tests.support.factories import EmailFactory, WorkspaceFactory
from tests.support.mail import deliver, send
from tests.tracking.support import ANN, BOB, CARL, fresh, lost, outcomes, sent, steps, suppressed

pytestmark = pytest.mark.django_db
NOON = datetime(2027, 1, 2, 12, tzinfo=UTC)


@pytest.mark.parametrize("outcome", ["accepted", "delivered", "deferred", "bounced", "complained"])
def test_any_event_settles_unknown_as_sent(smtp, heard, outcome):
    email = lost(smtp, key="order-1")
    assert record_event(outcome, id=email.pk, reporter="Relay").status == "sent"
    settled = fresh(email)
    assert (settled.status, settled.delivery) == ("sent", outcome.replace("accepted", ""))
    assert (settled.sent_at, settled.doubted_at, settled.content) == (email.doubted_at, None, None)
    assert steps(email) == ["ambiguous", "confirmed"]
    assert email.events.get(kind="confirmed").detail == "Relay"
    assert heard[:2] == ["unknown", "sent"]
    assert send(key="order-1").replayed
    assert len(smtp.received) == 1


def test_an_event_stops_the_retries_of_an_email_in_doubt(server, smtp, configure, travel):
    configure(SERVICES=[server.service()], RETRY=False)
    server.answer(drop)
    email = sent()
    assert (email.status, bool(email.doubted_at)) == ("queued", True)
    record_event("accepted", id=email.pk)
    travel(3600)
    deliver()
    assert (fresh(email).status, len(server.requests)) == ("sent", 1)


def test_silence_causes_no_resend(smtp, travel):
    emails = [lost(smtp), sent("Another")]
    travel(10 * clock.DAY)
    deliver()
    assert [fresh(email).status for email in emails] == ["unknown", "sent"]
    assert len(smtp.received) == 2


def test_a_report_about_one_recipient_settles_no_doubt_about_another(smtp, heard):
    smtp.fail("RCPT", "451 4.2.0 Later", matching=BOB)
    smtp.fail("DOT")
    smtp.lose_reply()
    email = sent(to=[ANN, BOB])
    assert record_event("delivered", id=email.pk, recipient=ANN).status == "unknown"
    assert record_event("delivered", id=email.pk, recipient=BOB).status == "sent"
    assert (fresh(email).refused, fresh(email).pending) == (None, None)
    assert heard == ["unknown", ("delivered", ANN), "sent", ("delivered", BOB)]


def test_mail_that_never_left_or_was_refused_is_not_made_sent(smtp, configure):
    failed = EmailFactory(status="failed", attempts=1)
    assert record_event("bounced", id=failed.pk).status == "failed"
    configure(DELIVERY="worker")
    waiting = sent()
    assert record_event("delivered", id=waiting.pk) is None
    deliver()
    assert len(smtp.received) == 1


def test_the_email_has_the_worst_of_its_recipients_latest_outcomes(smtp, heard):
    email = sent(to=[ANN, BOB])
    for minute, outcome, to, expected in [
        (1, "delivered", ANN, "delivered"),
        (2, "deferred", BOB, "deferred"),
        (3, "delivered", BOB, "delivered"),
        (4, "deferred", BOB, "delivered"),
        (5, "bounced", BOB, "bounced"),
        (6, "complained", ANN, "complained"),
        (7, "delivered", ANN, "complained"),
    ]:
        record_event(outcome, id=email.pk, recipient=to, at=NOON + timedelta(minutes=minute))
        assert fresh(email).delivery == expected
    assert outcomes(email) == {ANN: "complained", BOB: "bounced"}
    delivered = [("delivered", ANN), ("delivered", BOB)]
    assert heard == ["sent", *delivered, ("bounced", BOB), ("complained", ANN)]


@pytest.mark.parametrize("to", [" ANN@Example.com ", "Ann <ann@example.com>", "<ann@example.com>"])
def test_ids_and_addresses_as_people_write_them(smtp, to):
    smtp.fail("DOT", "250 Ok: queued as 4711")
    email = sent(to=["Ann <Ann@example.com>", BOB])
    for given in [
        {"id": str(email.pk).upper()},
        {"provider_id": 4711},
        {"message_id": email.message_id},
        {"message_id": f" {email.message_id.strip('<>')}\n"},
    ]:
        assert record_event(" Delivered", recipient=to, **given).id == email.pk
    assert outcomes(email) == {ANN: "delivered"}


def test_each_of_several_ids_at_the_provider_matches(smtp):
    smtp.fail("RCPT", "451 4.2.0 Later", matching=CARL)
    smtp.fail("DOT", "250 queued as em_a queued as em_b")
    smtp.fail("DOT", "250 queued as em_c")
    email = sent(to=[ANN, BOB, CARL])
    for to in (ANN, BOB, CARL):
        assert record_event("delivered", provider_id=f"em_{to[0]}", recipient=to).id == email.pk
    assert record_event("delivered", provider_id="EM_A", recipient=ANN) is None


def test_a_very_long_provider_id_can_be_stored_and_a_long_one_found():
    EmailFactory(provider_id=" ".join(uuid4().hex for _ in range(500)))
    emails = [EmailFactory(provider_id=f"{'x' * 300}{end}") for end in "ab"]
    assert record_event("delivered", provider_id=emails[0].provider_id).id == emails[0].pk


def test_other_mail_and_other_addresses_are_ignored(smtp, configure):
    configure(SUPPRESS_ON=["bounced"])
    email = lost(smtp, to=[ANN, BOB])
    for given in [{"id": uuid4()}, {"provider_id": "1"}, {"message_id": email.message_id}]:
        assert record_event("bounced", recipient=CARL, **given) is None
    assert fresh(email).status == "unknown"
    # Our id is proof that it left, but does not say whose bounce this is.
    assert record_event("bounced", id=email.pk, recipient=CARL).status == "sent"
    record_event("bounced", id=email.pk)
    assert (outcomes(email), suppressed()) == ({}, [])


def test_an_event_cannot_touch_another_workspaces_mail():
    ours, theirs = WorkspaceFactory.create_batch(2)
    same = {"recipient": ANN, "message_id": "<copied@example.com>"}
    victim = EmailFactory(workspace=ours, status="unknown", **same)
    EmailFactory(workspace=theirs, provider_id="theirs", **same)
    assert record_event("bounced", id=victim.pk, workspace=theirs) is None
    assert record_event("bounced", id=victim.pk, provider_id="theirs") is None
    assert record_event("bounced", **same) is None
    assert (fresh(victim).status, Report.objects.count()) == ("unknown", 0)
    assert record_event("bounced", workspace=ours.name, **same).id == victim.pk


def test_of_two_emails_with_one_message_id_it_is_the_last_before_the_event():
    same = {"recipient": ANN, "message_id": "<fixed@example.com>"}
    first = EmailFactory(created_at=NOON, **same)
    second = EmailFactory(created_at=NOON + timedelta(hours=1), status="unknown", **same)
    assert record_event("bounced", at=NOON + timedelta(minutes=1), **same).id == first.pk
    assert fresh(second).status == "unknown"


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"outcome": "opened", "id": uuid4()}, "no outcome"),
        ({"outcome": "bounced"}, "which email"),
        ({"outcome": "bounced", "id": "em_1"}, "provider_id"),
        ({"outcome": "bounced", "id": uuid4(), "at": "noon"}, "datetime"),
        ({"outcome": "bounced", "id": uuid4(), "recipient": "ann"}, "not an email address"),
        ({"outcome": "bounced", "id": uuid4(), "workspace": "nowhere"}, "no workspace"),
    ],
)
def test_a_wrong_argument_is_named(given, words):
    with pytest.raises(ValueError, match=words):
        record_event(**given)


@pytest.mark.parametrize("use_tz", [True, False])
def test_odd_times_and_text_are_stored(override, use_tz):
    override(USE_TZ=use_tz)
    for at in (NOON, NOON.replace(tzinfo=None), datetime.min, datetime.max):
        email = EmailFactory()
        record_event("bounced", id=email.pk, at=at, reason="a\0\ud800\r\n b" + "c" * 10**6)
        report = email.reports.get()
        assert (report.reason[:5], len(report.reason)) == ("a�� b", 1000)
        assert (report.at and report.at.timestamp()) == (
            (at.year == 2027 and NOON.timestamp()) or None
        )


def test_signals_wait_for_the_commit_and_a_receivers_error_loses_nothing(
    transactional_db, connect, heard
):
    connect(signals.email_bounced, lambda **kwargs: 1 / 0)
    email = EmailFactory(recipient=ANN)
    with transaction.atomic():
        record_event("bounced", id=email.pk)
        assert heard == []
    assert (heard, fresh(email).delivery) == ([("bounced", ANN)], "bounced")


def test_the_documented_examples(smtp, caplog):
    examples = run_examples("docs/tracking.md")
    smtp.fail("DOT", "250 queued as 4711")
    email = sent()
    result = examples["on_relay_callback"]({"id": "4711", "to": ANN, "reply": "550 5.1.1 Gone"})
    signals.email_bounced.disconnect(examples["note_bounce"])
    assert result.id == email.pk
    assert f"{ANN} bounced in {email.pk}: 550 5.1.1 Gone" in caplog.text


def test_events_in_any_order_leave_the_worst_of_the_latest_outcomes(smtp):
    events = [("deferred", ANN), ("delivered", ANN), ("bounced", BOB), ("delivered", BOB)]
    for number, order in enumerate(permutations(enumerate(events))):
        email = sent(f"Order {number}", to=[ANN, BOB])
        for minute, (outcome, to) in order:
            record_event(outcome, id=email.pk, recipient=to, at=NOON + timedelta(minutes=minute))
            assert fresh(email).delivery == max(outcomes(email).values(), key=Delivery.values.index)
        assert fresh(email).delivery == "delivered"


def test_an_event_loads_no_other_recipients_reports_or_emails(smtp):
    shared = {"Message-ID": "<newsletter@example.com>"}
    both, _other = sent(to=[ANN, BOB], headers=shared), sent(to=[CARL], headers=shared)
    record_event("bounced", id=both.pk, recipient=ANN)
    loaded = []

    def note(instance, **kwargs):
        loaded.append(instance)

    post_init.connect(note)
    try:
        record_event("delivered", message_id=both.message_id, recipient=BOB)
    finally:
        post_init.disconnect(note)
    assert [one for one in loaded if isinstance(one, Email)] == [both]
    assert {one.recipient for one in loaded if isinstance(one, Report)} == {BOB}
    assert (fresh(both).delivery, outcomes(both)[BOB]) == ("bounced", "delivered")


def test_matching_reads_no_whole_table():
    if connection.vendor != "sqlite":
        pytest.skip("the benchmark shows it where plans depend on a table's size")
    event = TrackingEvent(provider_id="1", message_id="<1@example.com>", recipient=ANN)
    queries = []

    def note(execute, sql, params, *rest):
        queries.append((sql, params))
        return execute(sql, params, *rest)

    with connection.execute_wrapper(note):
        look_up(Database(), [event, TrackingEvent(email_id=uuid4())])
    ((sql, params),) = queries
    with connection.cursor() as cursor:
        plan = str(cursor.execute(f"EXPLAIN QUERY PLAN {sql}", params).fetchall())
    assert "idemmail_email_provider_id" in plan
    assert "SCAN" not in plan


def test_the_purge_takes_reports_and_expired_entries(smtp, travel):
    smtp.fail("DOT", "250 queued as a queued as b")
    record_event("delivered", id=sent().pk)
    suppress(BOB)
    Suppression.objects.create(address=CARL, keep_until=clock.after(60))
    assert (Report.objects.count(), FurtherProviderId.objects.count()) == (1, 2)
    travel(31 * clock.DAY)
    call_command("purge_idempotency_keys", verbosity=0)
    assert not any(model.objects.exists() for model in (Email, Report, FurtherProviderId))
    assert suppressed() == [BOB]


def test_erasing_a_recipient_takes_their_reports_and_entries(smtp, configure):
    configure(SUPPRESS_ON=["bounced"])
    email = sent(to=[ANN, BOB])
    for to in (ANN, BOB):
        record_event("bounced", id=email.pk, recipient=to, reason=f"550 5.1.1 <{ANN}> is unknown")
    call_command("erase_recipient", ANN, "--no-input", verbosity=0)
    assert (outcomes(email), suppressed()) == ({BOB: "bounced"}, [BOB])
    assert ANN not in str([*Report.objects.values(), *Suppression.objects.values()])
