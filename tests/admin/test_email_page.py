import pytest

from django_idemmail import clock, idempotency_scope
from django_idemmail.models import Event, Status
from tests.admin.support import ALWAYS, failed, held, page_of, stored, unknown, url, words
from tests.support.factories import EmailFactory
from tests.support.mail import send, smtp_service

pytestmark = pytest.mark.django_db


@pytest.fixture
def read(admin_client):
    return lambda email: words(admin_client.get(page_of(email)))


def assert_in_order(text, *phrases):
    for phrase in phrases:
        assert phrase in text
        text = text.partition(phrase)[2]


def test_a_plain_send_and_its_repeats(smtp, read):
    email = stored(key="order-1")
    send(key="order-1")
    assert "1 repeat was held back. The content was the same." in read(email)
    send(body="Other", key="order-1")
    assert_in_order(
        read(email),
        "“smtp” took it for delivery.",
        "It was handed over by Django.",
        "“smtp” accepted it.",
        "2 repeats were held back",
        "1 had other content",
        "order-1",
    )


def test_attempts_replies_and_failover(smtp, start_smtp, configure, read):
    configure(SERVICES=[smtp_service(smtp, "primary"), smtp_service(start_smtp(), "backup")])
    smtp.fail("DOT", "451 try later", times=ALWAYS)
    assert_in_order(
        read(stored()),
        "“primary” refused it for now. 4 times",
        "451 try later",
        "It moved to the next service, “backup”.",
        "“backup” accepted it.",
    )


def test_the_reason_for_a_failure_comes_first(smtp, read):
    text = read(failed(smtp, key="order-1"))
    assert_in_order(text, "It was not sent", "554 5.7.1 looks like spam", "Timeline", "was freed")


def test_an_unknown_email_says_what_to_do(smtp, read):
    assert_in_order(read(unknown(smtp)), "may or may not", "Resend", "Mark as sent", "no clear")


def test_refused_recipients(smtp, read, admin_client):
    smtp.fail("RCPT", "550 no such user", matching="bob")
    smtp.fail("RCPT", "452 mailbox full", matching="cy@", times=ALWAYS)
    assert_in_order(
        read(stored(cc=["Bob <bob@example.com>"], bcc=["cy@example.com"])),
        "not for every recipient",
        "The next attempt is due.",
        "Cc Bob <bob@example.com> Refused 550 no such user",
        "Bcc cy@example.com To be retried 452 mailbox full",
    )
    assert "Partly sent" in words(admin_client.get(url("email_changelist")))


def test_what_a_key_was_derived_from_and_when_it_expires(smtp, read, travel):
    with idempotency_scope(order=1042):
        email = stored()
    assert_in_order(read(email), "Metadata", email.key, '{"order": "1042"}', "Expires")
    assert "has expired" not in read(email)
    travel(2 * clock.DAY)
    assert "It has expired or been released." in read(email)
    assert "only an exact repeat" in read(stored())
    assert "It has no key" in read(stored(key=False))


def test_a_forward_and_its_original_link_to_each_other(admin_client):
    original = EmailFactory()
    forward = EmailFactory(original=original)
    assert page_of(forward) in admin_client.get(page_of(original)).text
    assert page_of(original) in admin_client.get(page_of(forward)).text
    original.delete()
    assert "created as a forward" in words(admin_client.get(page_of(forward)))


def test_thousands_of_probes_take_a_few_lines(read):
    email = EmailFactory(status="held")
    probes = [Event(email=email, kind="unreachable", detail=f"421 #{n}.") for n in range(2000)]
    Event.objects.bulk_create(probes, batch_size=100)
    assert_in_order(read(email), "#1999.", "#0.", "1920 more steps are not shown", "#1999.")


def test_every_status_and_event_has_words(read):
    for status in Status:
        email = EmailFactory(status=status, subject="", service="relay")
        Event.objects.bulk_create(Event(email=email, kind=kind) for kind in Event.Kind)
        assert_in_order(read(email), "(no subject)", str(status.label), "released it.")


def test_other_peoples_text_stays_text(admin_client):
    attack = "<script>alert(1)</script>%(x)s{0}"
    email = EmailFactory(
        status="failed",
        content=b"kept",
        addresses={"to": [attack]},
        refused={attack: [550, attack]},
        key_kind="metadata",
        **dict.fromkeys(["subject", "from_email", "recipient", "message_id"], attack),
        **dict.fromkeys(["key_label", "service", "provider_id", "mailer"], attack),
    )
    for kind in ("denied", "resent"):
        Event.objects.create(email=email, kind=kind, service=attack, detail=attack)
    for target in (page_of(email), url("email_changelist"), url("email_resend", email.pk)):
        text = admin_client.get(target).text
        assert "&lt;script&gt;alert" in text
        assert "<script>alert" not in text


def test_no_page_opens_a_connection(admin_client, smtp, transactional_db):
    email = held(smtp, alternatives=[("<p>Hi</p>", "text/html")])
    before = smtp.connections
    own = [url(f"email_{page}", email.pk) for page in ("change", "preview", "download", "release")]
    for target in [*own, url("overview_changelist"), url("email_changelist")]:
        assert admin_client.get(target).status_code == 200
    assert smtp.connections == before


def test_a_missing_email_and_a_missing_permission(admin_client, staff):
    assert staff().get(page_of(EmailFactory())).status_code == 403
    assert "doesn’t exist" in words(admin_client.get(url("email_change", "x"), follow=True))
