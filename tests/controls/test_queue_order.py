"""Priorities and PACE."""

import random
import time
from unittest.mock import Mock

import pytest
from django.db import connection as database
from django.db import transaction

from django_idemmail import clock, monitoring, send_options
from django_idemmail.database import Database
from django_idemmail.delivery import handoff
from django_idemmail.delivery.line import Line
from django_idemmail.models import Email, Part, PartPiece
from tests.delivery.support import ALWAYS, queue_many, statuses
from tests.support.mail import connection, deliver, message, send, smtp_service


@pytest.fixture(autouse=True)
def _queued(_site, configure):
    configure(DELIVERY="worker", CONNECTIONS=1)


def from_the_servers_thread(**fields):
    def run():
        send("Reset", **fields)
        database.close()
        time.sleep(0.03)  # A worker looks for urgent mail fifty times a second at most.

    return run


def test_a_batch_of_more_than_20_is_low_unless_it_says_otherwise():
    for count, fields in [(20, {}), (21, {}), (22, {"send_priority": " High"})]:
        connection().send_messages([message(f"{count} {n}", **fields) for n in range(count)])
    counts = {
        name: Email.objects.filter(priority=name).count() for name in ("normal", "low", "high")
    }
    assert counts == {"normal": 20, "low": 21, "high": 22}


def test_urgent_mail_goes_first_and_low_mail_is_not_starved(smtp):
    send("Low", send_priority="low")
    with send_options(send_priority="normal"):
        queue_many(120)
    send("High", send_priority="high")
    deliver()
    assert smtp.subjects[0] == "High"
    # Its own reservation of 8, one of 24 that is more urgent, and 8 in the runner's line.
    assert 8 <= smtp.subjects.index("Low") <= 40


def test_a_steady_flow_of_urgent_mail_passes_a_low_email_in_line_only_so_often():
    line, left = Line(), []
    line.add(Mock(email=Email(priority="low")))
    for _ in range(12):
        line.add(Mock(email=Email(priority="high")))
        left.append(line.take().email.priority)
    assert left == ["high"] * 8 + ["low"] + ["high"] * 3


@pytest.mark.parametrize("as_a_task", [False, True])
def test_one_email_passes_a_newsletter_that_is_going_out(smtp, as_a_task):
    queue_many(30)
    smtp.fail("DOT", matching="Receipt 002", before=from_the_servers_thread())
    handoff.run(list(Email.objects.values_list("pk", flat=True))) if as_a_task else deliver()
    assert smtp.subjects.index("Reset") in (3, 4, 5)
    assert statuses() == {"sent": 31}


def test_workers_share_one_pace(smtp, configure, processes):
    configure(SERVICES=[smtp_service(smtp) | {"PACE": "20/second"}])
    subjects = queue_many(24)
    code = """
        import time
        from django_idemmail.delivery import pace
        take = pace.take_turn
        def noting(*args, **kwargs):
            began, wait = time.time(), take(*args, **kwargs)
            if not wait:
                print(began, time.time())
            return wait
        pace.take_turn = noting
        deliver()
    """
    lines = "\n".join(processes.race(code, 3)).split()
    began, ended = sorted(map(float, lines[::2])), sorted(map(float, lines[1::2]))
    assert sorted(smtp.subjects) == subjects
    # Only a lower bound, which no slow machine can break.
    assert ended[-1] - began[0] >= 23 * 0.05 - 0.02


def test_the_next_turn_goes_to_urgent_mail(smtp, configure, travel):
    configure(SERVICES=[smtp_service(smtp) | {"PACE": "10/hour"}])
    subjects = queue_many(25)
    deliver()
    send("Reset", send_priority="high")
    for _ in range(2):
        travel(361)
        deliver()
    assert smtp.subjects == [subjects[0], "Reset", subjects[1]]
    assert monitoring.attention(Database()).overdue == 0
    travel(clock.HOUR)  # Now nobody is taking the turns.
    assert monitoring.attention(Database()).overdue == 23


def test_a_paced_service_holds_up_no_other_and_fails_no_mail(smtp, start_smtp, configure, travel):
    slow = start_smtp()
    configure(SERVICES=[smtp_service(smtp), smtp_service(slow, "slow") | {"PACE": "1/day"}])
    with send_options(send_through="slow"):
        queue_many(15)
    send("Behind them")
    deliver()
    assert (smtp.subjects, len(slow.received)) == (["Behind them"], 1)
    travel(10 * clock.DAY)
    deliver()
    assert statuses() == {"sent": 3, "queued": 13}


def test_a_backup_keeps_its_pace(smtp, start_smtp, configure):
    backup = start_smtp()
    configure(SERVICES=[smtp_service(smtp), smtp_service(backup, "b") | {"PACE": "1/hour"}])
    smtp.fail("CONNECT", "421 closed", times=ALWAYS)
    queue_many(4)
    deliver()
    assert statuses() == {"sent": 1, "queued": 3}


def test_a_waiting_caller_goes_at_once_and_uses_up_a_turn(smtp, configure):
    configure(SERVICES=[smtp_service(smtp) | {"PACE": "1/hour"}])
    for subject in ("One", "Two"):
        send(subject, send_immediately=True)
    send("Queued")
    deliver()
    assert smtp.subjects == ["One", "Two"]


@pytest.mark.parametrize("together", [False, True])
def test_emails_that_share_a_file_store_it_once_until_the_last_has_gone(smtp, together):
    data = random.Random(0).randbytes(600_000)
    batch = [
        message(f"No. {n}", attachments=[("a.pdf", data, "application/pdf")]) for n in range(6)
    ]
    for one in [batch] if together else [[one] for one in batch]:
        with transaction.atomic():
            connection().send_messages(one)
    assert (Part.objects.count(), PartPiece.objects.count()) == (1, 2)
    deliver()
    assert {next(one.message.iter_attachments()).get_content() for one in smtp.received} == {data}
    assert (len(smtp.received), Part.objects.count(), PartPiece.objects.count()) == (6, 0, 0)
