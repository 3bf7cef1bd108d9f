import pytest
from django.core.mail import EmailMessage
from django.db import connection, transaction
from django.test.utils import CaptureQueriesContext

from django_idemmail import clock, record_event, suppress, unsuppress
from django_idemmail.conf import problems
from django_idemmail.delivery import decisions
from django_idemmail.exceptions import RecipientBlocked
from django_idemmail.models import Email, Suppression
from tests.providers.server import drop
from tests.support import mail
from tests.support.factories import EmailFactory, WorkspaceFactory
from tests.support.mail import DJANGO_SMTP, LOCMEM, SMTP, deliver, message, send, smtp_service
from tests.tracking.support import ANN, BOB, CARL, fresh, meanwhile, sent, suppressed

pytestmark = pytest.mark.django_db


def recipients(smtp):
    return [one.recipients for one in smtp.received]


@pytest.mark.parametrize("backend", [SMTP, DJANGO_SMTP])
@pytest.mark.parametrize("delivery", ["inline", "worker"])
def test_the_other_recipients_still_get_it(smtp, configure, backend, delivery):
    configure(SERVICES=[smtp_service(smtp, backend=backend)], DELIVERY=delivery)
    suppress(BOB, "Asked us to stop")
    email = sent(to=[ANN, "Bob <BOB@example.com>"], bcc=[CARL])
    deliver()
    assert recipients(smtp) == [[ANN, CARL]]
    assert "bob" not in str(smtp.commands).lower()
    reply = ["", "This address is suppressed. Asked us to stop"]
    assert (fresh(email).status, fresh(email).refused) == ("sent", {"BOB@example.com": reply})


@pytest.mark.parametrize("role", ["to", "cc", "bcc"])
def test_an_http_service_is_not_given_the_address(server, smtp, configure, role):
    configure(SERVICES=[server.service()])
    suppress(BOB)
    sent(**{"to": [BOB], role: [BOB, ANN]})
    assert server.requests[0].json["to"] == [ANN]
    assert b"bob" not in server.requests[0].body


def test_a_wrapped_backend_is_not_given_the_address(smtp, configure, mailoutbox):
    configure(SERVICES=[{"BACKEND": LOCMEM}])
    suppress(BOB)
    sent(to=[ANN, BOB])
    assert mailoutbox[0].recipients() == [ANN]


def test_nor_is_a_provider_that_gets_a_message_with_its_own_mime(use, server):
    class Signed(EmailMessage):
        def message(self, **options):
            return super().message(**options)

    use("postmark", backup=False)
    suppress(CARL)
    assert Signed("Receipt", "Thank you.", to=[ANN, BOB, CARL]).send() == 1
    assert server.requests[0].json["To"] == f"{ANN}, {BOB}"


def test_with_nobody_left_it_is_blocked_and_the_key_stays_free(smtp, heard):
    suppress(ANN)
    with pytest.raises(RecipientBlocked, match=f"{ANN} is suppressed"):
        message(key="order-1").send()
    assert (Email.objects.get().status, heard, smtp.connections) == ("failed", ["failed"], 0)
    assert unsuppress(ANN)
    assert not send(key="order-1").replayed


def test_a_repeat_of_mail_that_went_before_is_still_a_replay(smtp):
    send(key="order-1")
    suppress(ANN)
    assert send(key="order-1").replayed


def test_mail_suppressed_while_it_waits_does_not_leave_until_resent(smtp, configure):
    configure(DELIVERY="worker")
    email = sent()
    suppress(ANN)
    deliver()
    assert (fresh(email).status, smtp.connections) == ("failed", 0)
    unsuppress(ANN)
    assert decisions.resend(fresh(email), "test")
    deliver()
    assert (recipients(smtp), fresh(email).refused) == ([[ANN]], None)


@pytest.mark.parametrize("delivery", ["inline", "worker"])
def test_an_entry_made_at_the_last_moment_counts(transactional_db, smtp, configure, delivery):
    configure(DELIVERY=delivery)
    smtp.fail("DATA", before=meanwhile(lambda: suppress(BOB)))
    email = sent(to=[ANN, BOB])
    deliver()
    assert (recipients(smtp), fresh(email).attempts) == ([[ANN]], 1)


@pytest.mark.parametrize("key", [None, "order-1"])
def test_inside_a_transaction(transactional_db, smtp, key):
    suppress(BOB)
    with transaction.atomic():
        WorkspaceFactory()
        send(to=[ANN, BOB], key=key)
    assert recipients(smtp) == [[ANN]]
    assert "bob" not in str(smtp.commands)


def test_a_batch_longer_than_the_look_ahead(smtp, monkeypatch):
    monkeypatch.setattr("django_idemmail.delivery.suppression.MOST_AT_ONCE", 1)
    suppress(BOB)
    batch = [message(to=[f"reader{n}@example.com", BOB][: 1 + n // 3]) for n in range(5)]
    assert mail.connection().send_messages(batch) == 5
    assert sorted(recipients(smtp)) == [[f"reader{n}@example.com"] for n in range(5)]


def test_a_recipient_who_was_to_be_tried_again(smtp, configure, travel):
    configure(RETRY=False)
    smtp.fail("RCPT", "451 4.2.0 Later", matching=BOB)
    email = sent(to=[ANN, BOB])
    suppress(BOB)
    travel(3600)
    deliver()
    assert (recipients(smtp), fresh(email).status, fresh(email).due_at) == ([[ANN]], "sent", None)


def test_a_retry_in_doubt_is_the_same_request_or_none(server, smtp, configure, travel):
    configure(SERVICES=[server.service()], RETRY=False)
    server.answer(drop, drop)
    suppress(CARL)
    freed, blocked = sent(to=[ANN, CARL]), sent(to=[ANN, BOB])
    unsuppress(CARL)
    suppress(BOB)
    travel(3600)
    deliver()
    first, _, again = server.requests
    assert (again.key, again.body) == (first.key, first.body)
    assert (fresh(freed).status, fresh(blocked).status) == ("sent", "unknown")


@pytest.mark.parametrize("delivery", ["inline", "worker"])
def test_it_adds_no_round_trip(transactional_db, smtp, configure, delivery):
    """Each query that reads the list has other work to do."""
    configure(DELIVERY=delivery)
    suppress(CARL)
    with CaptureQueriesContext(connection) as queries:
        send(to=[ANN, BOB])
        deliver()
    reading = [query["sql"] for query in queries if "idemmail_suppression" in query["sql"]]
    assert reading
    assert all("idemmail_outage" in sql or "django_idemmail_email" in sql for sql in reading)


def test_a_workspaces_entry_is_for_its_mail_alone(smtp, configure):
    shop, blog = WorkspaceFactory.create_batch(2)
    suppress(ANN, workspace=shop)
    suppress(BOB)
    for workspace in (None, blog.name, shop.name):
        configure(WORKSPACE=workspace)
        send(to=[ANN, BOB, CARL])
    assert recipients(smtp) == [[ANN, CARL], [ANN, CARL], [CARL]]
    assert not unsuppress(ANN, workspace=blog)


def test_an_expired_entry_stops_nothing(smtp):
    Suppression.objects.create(address=ANN, keep_until=clock.after(-1))
    assert send().status == "sent"
    assert suppress(ANN)
    assert Suppression.objects.get().keep_until is None


def test_events_suppress_only_what_the_setting_lists(configure):
    def report_both():
        for outcome in ("bounced", "complained"):
            record_event(outcome, id=EmailFactory(recipient=f"{outcome}@example.com").pk)
        return suppressed()

    assert report_both() == []
    configure(SUPPRESS_ON=["complained"])
    assert report_both() == ["complained@example.com"]
    configure(SUPPRESS_ON=["bounces"])
    assert "'bounced'" in next(problems()).hint


def test_an_events_entry_stays_in_its_workspace_and_a_repeat_does_not_renew_it(smtp, configure):
    configure(SUPPRESS_ON=["bounced"])
    email = sent()
    record_event("bounced", id=email.pk)
    with pytest.raises(RecipientBlocked):
        message("Second").send()
    configure(WORKSPACE="blog")
    assert send().status == "sent"
    unsuppress(ANN)
    record_event("bounced", id=email.pk)
    assert suppressed() == []


def test_addresses_as_people_type_them(smtp):
    forms = [
        " Ann@Bücher.example\n",
        "Ann <ann@xn--bcher-kva.example>",
        "mailto:ann@bücher.example",
    ]
    assert list(map(suppress, forms)) == [True, False, False]
    with pytest.raises(RecipientBlocked):
        message(to=["ann@bücher.example"]).send()


@pytest.mark.parametrize(
    "wrong", ["", "ann", "@example.com", f"{ANN}, {BOB}", None, "a" * 300 + ANN]
)
def test_what_is_no_address_is_refused(wrong):
    with pytest.raises(ValueError, match="not an email address"):
        suppress(wrong)
