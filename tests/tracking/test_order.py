"""Events come twice, in any order, and before our own result."""

import threading
from datetime import UTC, datetime
from itertools import count

import pytest
from django.db import transaction
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from django_idemmail import record_event
from django_idemmail.models import Email, Suppression
from example_project.smtp_server import DROP
from tests.delivery.support import Gate
from tests.providers.server import drop
from tests.support.mail import deliver, message, smtp_service
from tests.support.processes import wait_until
from tests.tracking.support import ANN, BOB, fresh, meanwhile, outcomes, sent, steps, suppressed

pytestmark = pytest.mark.django_db(transaction=True)
_numbers = count()

EVENTS = st.fixed_dictionaries(
    {
        "outcome": st.sampled_from(["accepted", "delivered", "deferred", "bounced", "complained"]),
        "recipient": st.sampled_from([ANN, BOB]),
        "at": st.none() | st.integers(0, 2).map(lambda s: datetime(2027, 1, 2, 0, 0, s, 0, UTC)),
        "reason": st.sampled_from(["550 5.1.1 No such user", "552 5.2.2 Full"]),
        "by": st.sampled_from(["id", "message_id", "provider_id"]),
    }
)


def state(email):
    email = fresh(email)
    columns = ("recipient", "outcome", "at", "reason", "permanent")
    return {
        "row": (email.status, email.delivery, email.refused, email.pending, email.attempts),
        "set": [
            bool(getattr(email, name)) for name in ("sent_at", "doubted_at", "due_at", "content")
        ],
        "keys live": [key.expires_at is not None for key in email.keys.all()],
        "reports": sorted(email.reports.values_list(*columns)),
        "steps": steps(email),
        "suppressed": suppressed(),
    }


@settings(max_examples=20, suppress_health_check=list(HealthCheck))
@given(events=st.lists(EVENTS, min_size=1, max_size=5), answered=st.booleans(), data=st.data())
def test_the_order_of_events_and_result_does_not_matter(
    smtp, configure, heard, events, answered, data
):
    configure(SUPPRESS_ON=["bounced", "complained"])

    def run(before, after):
        subject = f"Receipt {(number := next(_numbers))}"
        Email.objects.all().delete()  # Doubts in a row would pass for an outage.
        Suppression.objects.all().delete()
        heard.clear()

        def report(some):
            email = Email.objects.get(subject=subject)
            ids = {"id": email.pk, "message_id": email.message_id, "provider_id": f"Q{number}"}
            for event in map(dict, some):
                by = event.pop("by")
                record_event(**event, **{by: ids[by]})

        reply = f"250 queued as Q{number}" if answered else DROP
        smtp.fail("DOT", reply, keep=True, before=meanwhile(lambda: report(before)))
        email = sent(subject, to=[ANN, BOB])
        report(after)
        return state(email), sorted(map(str, (one for one in heard if one != "unknown")))

    shuffled = data.draw(st.permutations(events * 2))
    cut = data.draw(st.integers(0, len(shuffled)))
    assert run(shuffled[:cut], shuffled[cut:]) == run([], events)


def report_on_the_only_email(outcome="delivered", **given):
    return meanwhile(lambda: record_event(outcome, id=Email.objects.get().pk, **given))


def test_a_caller_whose_reply_is_lost_after_a_report_sees_success(smtp, heard):
    smtp.lose_reply(before=report_on_the_only_email())
    built = message()
    assert (built.send(), built.idemmail_status.status) == (1, "sent")
    assert heard == [("delivered", ANN), "sent"]


def test_an_early_report_costs_no_recipient_their_retry(smtp):
    smtp.fail("RCPT", "451 4.2.0 Later", matching=BOB)
    smtp.fail("DOT", before=report_on_the_only_email(recipient=ANN))
    email = sent(to=[ANN, BOB])
    assert [one.recipients for one in smtp.received] == [[ANN], [BOB]]
    assert (email.status, email.early_reports) == ("sent", None)


def test_an_early_report_stops_the_retries_of_this_very_call(server, smtp, configure, heard):
    configure(SERVICES=[server.service()])
    server.answer(lambda handler: (report_on_the_only_email("accepted")(), drop(handler)))
    assert message().send() == 1
    assert (Email.objects.get().status, len(server.requests), heard) == ("sent", 1, ["sent"])


@pytest.mark.parametrize("by", ["caller", "worker"])
def test_a_report_stops_a_retry_that_has_already_begun(smtp, configure, travel, heard, by):
    keyed = smtp_service(smtp) | {"KEY_HEADER": "Resend-Idempotency-Key"}
    configure(SERVICES=[keyed], RETRY={"retries": int(by == "caller"), "base_delay": 0.001})
    smtp.lose_reply()
    smtp.fail("DATA")
    smtp.fail("DATA", before=report_on_the_only_email("accepted"))
    email = sent()
    travel(3600)
    deliver()
    assert (fresh(email).status, len(smtp.received), heard) == ("sent", 1, ["sent"])


def test_an_early_event_about_other_mail_is_dropped(smtp):
    other = meanwhile(lambda: record_event("bounced", provider_id="other", recipient=ANN))
    smtp.fail("DOT", "250 queued as ours", before=other)
    email = sent()
    assert (email.delivery, email.early_reports, outcomes(email)) == ("", None, {})


@pytest.mark.parametrize("order", ["event, lapse", "lapse, event", "time, event"])
def test_the_owner_dies(smtp, processes, travel, heard, order):
    smtp.fail("DOT", before=(gate := Gate()))
    owner = processes.script("send()")
    wait_until(lambda: gate.arrivals)
    owner.kill()
    owner.wait()
    gate.open()
    email = Email.objects.get()
    actions = {
        "event": lambda: record_event("delivered", id=email.pk),
        "time": lambda: travel(600),
        "lapse": lambda: (travel(600), deliver()),
    }
    for name in order.split(", "):
        actions[name]()
    assert (fresh(email).status, steps(email)) == ("sent", ["lapsed", "confirmed"])
    assert (heard.count("sent"), len(smtp.received)) == (1, 1)


@pytest.mark.parametrize("reply", [DROP, "451 4.3.0 Later", "554 5.6.0 No", "250 queued as Q1"])
def test_a_late_owner_does_not_undo_it(smtp, travel, heard, reply):
    smtp.fail("DOT", reply, keep=True, before=(gate := Gate()))
    built = message()
    owner = threading.Thread(target=meanwhile(built.send))
    owner.start()
    wait_until(lambda: gate.arrivals)
    travel(600)
    deliver()
    record_event("accepted", id=Email.objects.get().pk)
    gate.open()
    owner.join()
    email = Email.objects.get()
    assert (email.status, built.idemmail_status.status) == ("sent", "sent")
    assert email.provider_id == ("Q1" if "Q1" in reply else "")
    assert (heard, len(smtp.received)) == (["unknown", "sent"], 1)


def test_webhooks_at_the_same_time_settle_and_signal_once(smtp, heard):
    smtp.lose_reply()
    email = sent()
    threads = [threading.Thread(target=report_on_the_only_email()) for _ in range(6)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (steps(email), email.reports.count()) == (["ambiguous", "confirmed"], 1)
    assert heard == ["unknown", "sent", ("delivered", ANN)]


def test_an_early_report_for_mail_sent_inside_a_transaction(server_database, smtp, heard):
    smtp.lose_reply(before=report_on_the_only_email())
    with transaction.atomic():
        assert message().send() == 1
    assert (Email.objects.get().status, heard) == ("sent", [("delivered", ANN), "sent"])
