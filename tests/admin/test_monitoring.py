import html
import io
import json
import re
from datetime import UTC, datetime

import pytest
import time_machine
from django.core.management import CommandError, call_command
from django.db import connection

from django_idemmail import clock, monitoring
from django_idemmail.database import Database
from django_idemmail.delivery import decisions, recent
from django_idemmail.models import Email, Event, Outage
from tests.admin.support import ALWAYS, held, stored, unknown, url, words
from tests.support.documents import code_blocks
from tests.support.factories import EmailFactory
from tests.support.mail import smtp_service

pytestmark = pytest.mark.django_db


def states():
    return {one.name: one.state for one in monitoring.report(Database()).services}


def health(*arguments):
    """The command's exit status and output."""
    printed = io.StringIO()
    try:
        call_command("email_health", *arguments, stdout=printed)
    except CommandError as error:
        return error.returncode, printed.getvalue()
    return 0, printed.getvalue()


def test_each_figure_is_the_length_of_its_list(admin_client):
    statuses = ["sent", "failed", "unknown", "held", "queued"]
    for count, status in enumerate(statuses, start=1):
        EmailFactory.create_batch(count, status=status, created_at=clock.after(-count * clock.DAY))
    EmailFactory(repeats=1, repeated_at=clock.now(), status="canceled")
    EmailFactory(repeats=9, repeated_at=clock.now(), created_at=clock.after(-8 * clock.DAY))
    page = admin_client.get(url("overview_changelist")).text
    figures = re.findall(r'<a href="([^"]+)"[^>]*>\s*<span>.*</span>\s*<strong>(\d+)', page)
    bars = re.findall(r'<a href="([^"]+)" class="idem-count[^>]*>(\d+)', page)
    assert [int(count) for _, count in figures + bars] == [1, 2, 1, 3, 4, 5, 3, 2, 1]
    for link, count in figures + bars:
        assert admin_client.get(html.unescape(link)).context["cl"].result_count == int(count)


def test_days_are_local_days(override):
    override(TIME_ZONE="Europe/Prague")
    # The clocks went back on the 25th, which had 25 hours.
    for day, hour in [(24, 21), (24, 22), (25, 22), (25, 23)]:
        EmailFactory(created_at=datetime(2026, 10, day, hour, 30, tzinfo=UTC))
    with time_machine.travel(datetime(2026, 10, 26, 12, tzinfo=UTC).timestamp()):
        days = monitoring.report(Database()).days
    assert [(day.date.day, day.sent) for day in days[-3:]] == [(24, 1), (25, 2), (26, 1)]


def test_the_banner_shows_only_when_a_person_is_needed(admin_client):
    pages = [url("overview_changelist"), url("email_changelist")]
    EmailFactory(status="queued", due_at=clock.after(-60))
    EmailFactory(status="scheduled", due_at=clock.after(clock.DAY))
    EmailFactory(status="held", created_at=clock.after(-60))
    assert not any('id="warnings"' in admin_client.get(page).text for page in pages)
    EmailFactory(status="sending", due_at=clock.after(-clock.HOUR))
    EmailFactory(status="held", created_at=clock.after(-clock.HOUR))
    EmailFactory(status="unknown")
    for page in pages:
        text = words(admin_client.get(page))
        assert "2 emails are overdue" in text
        assert "1 email may or may not have been sent" in text


def test_an_inline_site_sees_a_service_fail_and_recover(travel, smtp, start_smtp, configure):
    configure(SERVICES=[smtp_service(smtp, "primary"), smtp_service(start_smtp(), "backup")])
    assert states() == {"primary": "idle", "backup": "idle"}
    smtp.fail("CONNECT", "421 closed", times=ALWAYS)
    stored("One")
    assert states() == {"primary": "down", "backup": "up"}
    smtp.recover()
    travel(61)
    stored("Two")
    assert states() == {"primary": "up", "backup": "up"}


def test_a_bad_recipient_is_no_outage(smtp):
    stored("One")
    smtp.fail("RCPT", "550 no such user")
    stored("Two")
    assert states() == {"smtp": "up"}


def test_an_outage_shows_its_held_mail_until_any_mail_gets_through(
    admin_client, smtp, transactional_db
):
    doubted = unknown(smtp)
    held(smtp)
    decisions.mark_sent(doubted, "ann")
    assert "Down smtp · 1 email held" in words(admin_client.get(url("overview_changelist")))
    smtp.recover()
    stored("Direct")
    assert states() == {"smtp": "up"}


def test_a_failure_from_before_the_latest_mail_is_not_held_against_a_service(monkeypatch):
    monkeypatch.setattr(recent, "ROWS", 2)
    Event.objects.create(email=EmailFactory(), kind="denied", service="smtp")
    EmailFactory.create_batch(2, service="other", sent_at=clock.now())
    assert states() == {"smtp": "idle"}


def test_the_command_passes_when_all_is_well(smtp):
    stored(), stored()
    status, printed = health()
    assert status == 0
    assert "1 sent, 0 failed, 1 duplicates prevented\nService smtp: up" in printed


@pytest.mark.parametrize("figure", ["overdue", "unknown"])
def test_the_command_fails_when_a_person_is_needed(figure):
    if figure == "overdue":
        EmailFactory(status="queued", due_at=clock.after(-clock.HOUR))
    else:
        EmailFactory(status="unknown")
    status, printed = health("--json")
    assert (status, json.loads(printed)["ok"], json.loads(printed)[figure]) == (1, False, 1)


def test_a_reply_stays_text(admin_client):
    Outage.objects.create(service="smtp", reason="<b>421\n\x1b[2J")
    assert r"'<b>421\n\x1b[2J'" in health()[1]
    assert "&lt;b&gt;421" in admin_client.get(url("overview_changelist")).text


def test_a_database_that_cannot_be_read_has_its_own_exit_status(processes, tmp_path):
    empty = {"ENGINE": "django.db.backends.sqlite3", "NAME": str(tmp_path / "empty.sqlite3")}
    assert processes.manage("email_health", DATABASES={"default": empty}).wait() == 2


def test_the_json_has_the_documented_fields(smtp):
    stored()
    documented = json.loads(code_blocks("docs/admin.md", "json")[0])
    printed = json.loads(health("--json")[1])
    assert list(printed) == list(documented)
    for part in ("days", "services"):
        assert list(printed[part][0]) == list(documented[part][0])


def test_overdue_mail_is_found_by_the_queues_index():
    if connection.vendor != "sqlite":
        pytest.skip("elsewhere, plans depend on a table's size")
    plan = Email.objects.filter(monitoring.overdue()).explain()
    assert "idemmail_email_queue" in plan
    assert f"SCAN {Email._meta.db_table}" not in plan
