import logging

import pytest

from django_idemmail import clock
from django_idemmail.delivery import decisions
from django_idemmail.models import Email, Outage
from tests.delivery.support import ALWAYS, after_a_pass, kinds, queue_many, queued, statuses
from tests.providers.server import reply
from tests.support.mail import deliver, smtp_service


@pytest.fixture
def held(smtp):
    """The subjects of mail that waits for `smtp`."""
    smtp.fail("CONNECT", "421 closing", times=ALWAYS)
    subjects = queue_many(12)
    deliver()
    assert statuses() == {"held": 12}
    return subjects


def test_held_mail_is_released_on_recovery(smtp, held, travel):
    smtp.recover()
    travel(61)
    deliver()
    assert (sorted(smtp.subjects), Outage.objects.count()) == (held, 0)
    assert kinds(Email.objects.get(subject=held[-1])) == ["held"]


def test_probes_are_single_attempts_at_most_a_minute_apart(smtp, held, travel):
    travel(clock.HOUR)
    before = smtp.connections
    for step, probes in [(0, 1), (0, 1), (30, 1), (31, 2)]:
        travel(step)
        deliver()
        assert smtp.connections == before + probes


def test_a_bad_password_holds_mail_for_as_long_as_it_takes(start_smtp, configure, travel):
    server = start_smtp(login=("shop", "right"))
    configure(SERVICES=[smtp_service(server, username="shop", password="wrong")])
    email = after_a_pass()
    travel(30 * clock.DAY)
    deliver()
    assert statuses() == {"held": 1}
    assert "535" in email.events.get(kind="held").detail
    configure(SERVICES=[smtp_service(server, username="shop", password="right")])
    travel(61)
    deliver()
    assert (statuses(), len(server.received)) == ({"sent": 1}, 1)


def test_an_outage_is_one_error_in_the_log(smtp, caplog):
    smtp.fail("CONNECT", "421 closing", times=ALWAYS)
    queue_many(30)
    deliver()
    errors = [record.message for record in caplog.records if record.levelno >= logging.ERROR]
    assert len([error for error in errors if "is down" in error]) == 1
    assert len(errors) <= 6  # Those that were under way when it began.


def test_mail_leaves_by_whichever_service_is_back_first(smtp, backup, travel):
    for server in (smtp, backup):
        server.fail("CONNECT", "421 closing", times=ALWAYS)
    subjects = queue_many(8)
    deliver()
    assert statuses() == {"held": 8}
    backup.recover()
    travel(61)
    deliver()
    assert sorted(backup.subjects) == subjects


def test_the_backups_rejection_waits_for_the_primarys_word(smtp, backup, travel):
    smtp.fail("CONNECT", "421 closing", times=ALWAYS)
    backup.fail("DOT", "554 no thanks", times=ALWAYS)
    assert after_a_pass().status == "held"
    smtp.recover()
    travel(61)
    deliver()
    assert len(smtp.received) == 1


def test_a_new_service_takes_the_mail_of_the_one_it_replaces(held, start_smtp, configure):
    successor = start_smtp()
    configure(SERVICES=[smtp_service(successor, "new")])
    deliver()
    assert sorted(successor.subjects) == held


def test_a_rejected_probe_proves_that_the_service_is_back(smtp, held, travel):
    smtp.recover()
    smtp.fail("DOT", "554 no thanks")
    travel(61)
    deliver()
    assert statuses() == {"failed": 1, "sent": 11}


def test_an_email_that_cannot_probe_does_not_use_up_the_turn(provider, configure, travel):
    configure(SERVICES=[provider.service()])
    provider.answer(reply(401))
    after_a_pass("First")
    queued("Unsupported", envelope_sender="bounces@example.com")
    Outage.objects.update(probe_at=clock.after(30))
    deliver()
    assert statuses() == {"held": 2}
    for _ in range(2):
        travel(61)
        deliver()
    assert statuses() == {"failed": 1, "sent": 1}


def test_a_person_can_have_the_service_tested_now(smtp, held):
    Outage.objects.update(probe_at=clock.after(60))
    smtp.recover()
    assert decisions.release(Email.objects.get(subject=held[5]), "ann")
    deliver()
    assert sorted(smtp.subjects) == held


def test_a_connection_limit_is_no_outage(smtp):
    smtp.most_connections = 2
    subjects = queue_many(30)
    deliver()
    assert (sorted(smtp.subjects), Outage.objects.count()) == (subjects, 0)


def test_one_email_that_the_service_chokes_on_does_not_hold_the_rest(smtp, travel):
    smtp.fail("MAIL", "421 not from you", matching="odd@", times=ALWAYS)
    assert after_a_pass(from_email="odd@example.com").status == "held"
    Outage.objects.update(probe_at=clock.after(30))
    assert after_a_pass("Innocent").status == "held"
    travel(61)
    deliver()
    assert smtp.subjects == ["Innocent"]
