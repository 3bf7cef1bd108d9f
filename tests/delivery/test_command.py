import os
import signal
from io import StringIO

import pytest
from django.core.management import CommandError, call_command

from django_idemmail import clock
from django_idemmail.database import Database
from django_idemmail.delivery import reservation
from django_idemmail.delivery.suppression import Known
from django_idemmail.models import Email
from tests.delivery.support import ALWAYS, queue_many, queued, statuses
from tests.support.mail import deliver


def printed():
    output = StringIO()
    call_command("deliver_emails", stdout=output)
    return output.getvalue()


def ask_to_stop():
    os.kill(os.getpid(), signal.SIGTERM)


def test_it_reports_only_when_there_was_work(smtp):
    smtp.fail("DOT", "554 no thanks")
    queue_many(3)
    assert [printed(), printed()] == ["1 failed, 2 sent\n", ""]


@pytest.mark.parametrize("interval", ["0", "-1", "nan", "soon"])
def test_a_wrong_interval(interval):
    with pytest.raises(CommandError, match="--interval"):
        call_command("deliver_emails", "--loop", f"--interval={interval}")


def test_connections_are_limited(smtp, configure):
    configure(CONNECTIONS=3)
    smtp.latency = 0.002
    subjects = queue_many(60)
    deliver()
    assert (sorted(smtp.subjects), smtp.peak_connections) == (subjects, 3)


def test_large_mail_is_taken_a_little_at_a_time(monkeypatch):
    queue_many(6)
    monkeypatch.setattr(reservation, "_BYTES", 2 * Email.objects.first().size - 10)
    assert (
        len(
            reservation.reserve(
                Database(), Email.objects.all(), ["normal"], Known(), places=5
            ).emails
        )
        == 2
    )


def test_what_a_dead_worker_only_reserved_is_sent_after_the_lapse(smtp, travel):
    subjects = queue_many(3)
    reservation.reserve(Database(), Email.objects.all(), ["normal"], Known(), places=5)
    deliver()
    assert not smtp.received
    travel(5 * clock.MINUTE)
    deliver()
    assert sorted(smtp.subjects) == subjects


def test_stopping_hands_unstarted_mail_back(smtp, configure):
    configure(CONNECTIONS=1)
    smtp.fail("DOT", before=ask_to_stop)
    subjects = queue_many(5)
    deliver()
    assert statuses() == {"sent": 1, "queued": 4}
    deliver()
    assert smtp.subjects == subjects


def test_stopping_between_two_services_loses_nothing(smtp, backup, configure, travel):
    configure(CONNECTIONS=1)
    smtp.fail("DOT", "554 no thanks", before=ask_to_stop)
    smtp.fail("DOT", "554 no thanks", times=ALWAYS)
    queued()
    deliver()
    assert statuses() == {"queued": 1}
    travel(61)
    deliver()
    assert backup.subjects == ["Receipt"]


def test_stopping_while_mail_waits_for_a_connection_loses_nothing(smtp, travel):
    smtp.most_connections, smtp.latency = 1, 0.05
    smtp.fail("DATA", before=ask_to_stop)
    subjects = queue_many(8)
    deliver()
    smtp.most_connections, smtp.latency = None, 0
    travel(61)
    deliver()
    assert sorted(smtp.subjects) == subjects
