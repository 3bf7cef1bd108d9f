"""The admin and `email_health`."""

import json
from io import StringIO

import pytest
from django.core.management import call_command
from django.db import connection
from django.test.utils import CaptureQueriesContext

from django_idemmail import record_event, suppress
from django_idemmail.models import Suppression
from tests.admin.conftest import staff  # noqa: F401
from tests.admin.support import Form, listed, page_of, soup, text_of, url, words
from tests.support.factories import EmailFactory, WorkspaceFactory
from tests.tracking.support import ANN, BOB, CARL, lost, sent, suppressed

pytestmark = pytest.mark.django_db
MARKUP = "550 <script>alert(1)</script> 100%s {0}"


def test_the_list_and_the_page_give_each_recipients_outcome_and_reason(smtp, admin_client):
    email = sent(to=[ANN, f"Bob <{BOB}>"], cc=[CARL])
    record_event("delivered", id=email.pk, recipient=ANN)
    record_event("bounced", id=email.pk, recipient=BOB, reason="550 No such user")
    record_event("complained", id=email.pk, recipient=CARL)
    row = soup(admin_client.get(url("email_changelist"))).select_one("#result_list tbody tr")
    assert text_of(row.select_one(".field-state")) == "Complained"
    assert list(map(text_of, row.select(".idem-report"))) == [
        f"Complained {CARL}",
        f"Bounced {BOB} 550 No such user",
        f"Delivered {ANN}",
    ]
    page = soup(admin_client.get(page_of(email)))
    assert list(map(text_of, page.select("#details dd")))[:3] == [
        f"{ANN} Delivered",
        f"Bob <{BOB}> Bounced 550 No such user",
        f"{CARL} Complained",
    ]
    assert f"{CARL} reported it as spam." in text_of(page.select_one(".idem-verdict"))
    assert f"could not be delivered to {BOB}. 550" in text_of(page.select_one("#timeline"))


def test_the_timeline_says_that_a_report_ended_the_doubt(smtp, admin_client):
    email = lost(smtp)
    record_event("accepted", id=email.pk, reporter="Postmark")
    shown = words(admin_client.get(page_of(email)))
    assert "A report showed that “smtp” had taken it. Postmark" in shown
    assert "accepted it" not in shown


def test_a_reporters_text_stays_text(smtp, admin_client, configure):
    configure(SUPPRESS_ON=["bounced"])
    email = lost(smtp)
    record_event("bounced", id=email.pk, reason=MARKUP, reporter=MARKUP)
    entry = url("suppression_change", Suppression.objects.get().pk)
    for target in (page_of(email), url("email_changelist"), url("suppression_changelist"), entry):
        response = admin_client.get(target)
        assert "<script>alert" not in response.text
        assert MARKUP in words(response)


def test_the_list_filters_by_delivery_in_a_fixed_number_of_queries(admin_client):
    def bounce_more(count):
        for email in EmailFactory.create_batch(count):
            record_event("bounced", id=email.pk, reason="No")
        with CaptureQueriesContext(connection) as queries:
            return len(listed(admin_client, delivery="bounced")), len(queries)

    EmailFactory()
    (one, queries), more = bounce_more(1), bounce_more(5)
    assert (one, more) == (1, (6, queries))


def test_the_overview_and_email_health_give_the_rates(admin_client):
    def health(*options):
        call_command("email_health", *options, stdout=(printed := StringIO()))
        return printed.getvalue()

    emails = EmailFactory.create_batch(8)
    assert "bounced" not in health() + words(admin_client.get(url("overview_changelist"))).lower()
    for email, outcome in zip(emails, ["bounced", "bounced", "complained"], strict=False):
        record_event(outcome, id=email.pk)
    assert "2 bounced (25.00%), 1 complained (12.50%)" in health()
    figures = json.loads(health("--json"))
    assert (figures["bounce_rate"], figures["complaint_rate"]) == (0.25, 0.125)
    links = soup(admin_client.get(url("overview_changelist"))).select("#rates a")
    assert list(map(text_of, links)) == ["Bounced: 25.00% (2)", "Complained: 12.50% (1)"]
    assert admin_client.get(links[0]["href"]).context["cl"].result_count == 2


def test_the_suppression_page_says_why_and_since_when(admin_client, configure):
    configure(SUPPRESS_ON=["bounced"])
    record_event("bounced", id=EmailFactory(recipient=ANN).pk, reason="550 No such user")
    suppress(BOB, "Asked by phone")
    rows = soup(admin_client.get(url("suppression_changelist"))).select("#result_list tbody tr")
    cells = [
        [text_of(row.select_one(f".field-{n}")) for n in ("why", "applies_to")] for row in rows
    ]
    assert cells == [
        ["Asked by phone", "All mail"],
        ["Bounced: 550 No such user", "The site's own mail"],
    ]
    assert (
        str(Suppression.objects.first().created_at.year) in rows[0].select_one(".field-since").text
    )
    assert url("suppression_changelist") in admin_client.get("/admin/").text
    assert list(map(str, listed(admin_client, "suppression", q="Bob <BOB@example.com>"))) == [BOB]


def test_a_person_adds_edits_and_removes_an_entry(admin_client):
    def add(address, **more):
        return words(Form(admin_client, url("suppression_add")).save(address=address, **more))

    assert "was added" in add(" Ann <ANN@example.com> ")
    assert "on the list already" in add(ANN)
    assert "valid email address" in add("ann")
    assert "was added" in add(ANN, workspace=WorkspaceFactory().pk)
    entry = Suppression.objects.get(workspace=None)
    Form(admin_client, url("suppression_change", entry.pk)).save(address=BOB.upper())
    assert suppressed() == [ANN, BOB]
    admin_client.post(url("suppression_delete", entry.pk), {"post": "yes"})
    assert suppressed() == [ANN]


def test_the_suppression_page_needs_its_own_permission(staff):  # noqa: F811
    assert staff("view_email").get(url("suppression_changelist")).status_code == 403
    viewer = staff("view_suppression")
    suppress(ANN)
    assert ANN in words(viewer.get(url("suppression_change", Suppression.objects.get().pk)))
    assert viewer.get(url("suppression_add")).status_code == 403
