import json

import pytest
from django.db import connection
from django.test import Client
from django.test.utils import CaptureQueriesContext

from django_idemmail.models import Email, Report
from tests.providers.server import drop
from tests.support.factories import EmailFactory
from tests.support.transactions import autocommit_off
from tests.tracking.support import (
    ANN,
    BOB,
    SECRET,
    emailit_event,
    fresh,
    outcomes,
    post_to_emailit_webhook,
    sent,
    suppressed,
)


@pytest.fixture
def post(db, configure):
    configure(EMAILIT_WEBHOOK_SECRET=SECRET, SUPPRESS_ON=["bounced", "complained"])
    client = Client(enforce_csrf_checks=True)
    return lambda events, **options: post_to_emailit_webhook(client, events, **options)


def test_our_id_goes_in_meta_and_comes_back(post, server, smtp, configure):
    configure(SERVICES=[server.service()], RETRY=False)
    server.answer(drop)
    email = sent(to=[ANN, BOB], metadata={"order": 1, "idemmail_id": "someone else's"})
    assert server.requests[0].json["meta"] == {"order": "1", "idemmail_id": email.pk.hex}
    events = [emailit_event("delivered", email=email), emailit_event("bounced", BOB, "em_2", email)]
    assert post(events).json() == {"recorded": 2, "ignored": 0}
    assert (fresh(email).status, outcomes(email)) == ("sent", {ANN: "delivered", BOB: "bounced"})


def test_its_reports_are_committed_with_autocommit_off(post, smtp, transactional_db):
    email = sent()
    with autocommit_off():
        post([emailit_event("delivered", email=email)])
    assert outcomes(email) == {ANN: "delivered"}


def test_mail_that_went_by_smtp_is_matched_by_emailits_id(post, smtp):
    smtp.fail("DOT", "250 2.0.0 OK: queued as em_1")
    email = sent()
    post([emailit_event("delivered")])
    assert outcomes(email) == {ANN: "delivered"}


@pytest.mark.parametrize(
    ("kind", "delivery", "suppresses"),
    [
        *((kind, "", False) for kind in ("accepted", "scheduled", "loaded", "clicked")),
        ("attempted", "deferred", False),
        *((kind, "bounced", False) for kind in ("failed", "rejected", "suppressed")),
        ("bounced", "bounced", True),
        ("complained", "complained", True),
    ],
)
def test_each_type(post, kind, delivery, suppresses):
    email = EmailFactory(status="unknown", recipient=ANN)
    post([emailit_event(kind, email=email)])
    assert (fresh(email).status, fresh(email).delivery) == ("sent", delivery)
    assert (Report.objects.exists(), bool(suppressed())) == (bool(delivery), suppresses)


@pytest.mark.parametrize(
    ("configured", "options"),
    [
        (SECRET, {"secret": "whsec_other"}),
        (SECRET, {"age": 400}),
        (SECRET, {"age": -400}),
        (SECRET, {"X-Emailit-Signature": ""}),
        (SECRET, {"X-Emailit-Signature": "é"}),
        (SECRET, {"X-Emailit-Timestamp": "nan"}),
        (SECRET, {"X-Emailit-Timestamp": "9" * 5000}),
        *((nothing, {"secret": ""}) for nothing in (None, "", " ", [], [""])),
    ],
)
def test_a_wrong_or_stale_signature_or_no_secret_is_refused(post, configure, configured, options):
    configure(EMAILIT_WEBHOOK_SECRET=configured)
    email = EmailFactory(status="unknown", recipient=ANN)
    assert post([emailit_event("bounced", email=email)], **options).status_code == 403
    assert (fresh(email).status, outcomes(email), suppressed()) == ("unknown", {}, [])


def test_either_of_two_secrets_signs_and_no_login_is_needed(post, configure, override, settings):
    configure(EMAILIT_WEBHOOK_SECRET=["whsec_new", f"{SECRET}\n"])
    login = "django.contrib.auth.middleware.LoginRequiredMiddleware"
    override(MIDDLEWARE=[*settings.MIDDLEWARE, login])
    assert post([]).status_code == 200


@pytest.mark.parametrize(
    ("body", "status"),
    [(b"{", 400), (b"1", 400), (b"[" * 10**5, 400), (b" " * 3_000_000, 413), ([{}] * 1001, 413)],
    ids=range(5),
)
def test_a_bad_or_large_body_is_refused(post, body, status):
    assert post(body).status_code == status


def test_odd_events_do_not_hold_up_the_rest(post):
    email = EmailFactory(recipient=ANN)
    odd = [None, 1, [], {"type": "contact.created"}, {"type": "email.bounced", "data": []}]
    for value in (None, 1, ["x"], {"a": 1}, "\0\ud800", "2027-13-45T00:00:00"):
        about = dict.fromkeys(("id", "to", "meta", "updated_at", "email"), value)
        odd.append({"type": "email.bounced", "data": {"object": about}})
    answer = post(json.dumps([*odd, emailit_event("delivered", email=email)]).encode())
    assert answer.json() == {"recorded": 1, "ignored": len(odd)}


@pytest.mark.parametrize("status", ["sent", "unknown", "sending"])
def test_a_hundred_events_take_as_many_queries_as_one(post, status):
    def queries(count):
        emails = [EmailFactory(status=status) for _ in range(count)]
        events = [emailit_event("bounced", one.recipient, email=one) for one in emails]
        with CaptureQueriesContext(connection) as captured:
            assert post(events).json()["recorded"] == count
        return len(captured)

    assert queries(100) == queries(1)
    settled = status.replace("unknown", "sent")
    assert Email.objects.filter(status=settled, delivery="bounced").count() == 101
