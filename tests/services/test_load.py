"""Servers that take only so many recipients or connections."""

import threading

import pytest

from django_idemmail.models import Email
from example_project.smtp_server import Fault
from tests.delivery.support import ALWAYS, after_a_pass, statuses
from tests.support.mail import (
    DJANGO_SMTP,
    SMTP,
    connection,
    mail_settings,
    message,
    send,
    smtp_service,
)

pytestmark = pytest.mark.django_db
CROWD = [f"user{number:02}@example.com" for number in range(40)]


def reached(server):
    return sorted(one for mail in server.received for one in mail.recipients)


@pytest.fixture(params=[SMTP, DJANGO_SMTP], ids=["ours", "djangos"])
def limited(request, start_smtp, smtp, configure):
    def start(**limits):
        server = start_smtp(**limits)
        configure(SERVICES=[smtp_service(server, backend=request.param)], RETRY=False)
        return server

    return start


@pytest.mark.parametrize(
    "reply", ["452 4.5.3 Error: too many recipients", "552 5.5.3 No more", "552 No", "452 No"]
)
def test_all_recipients_are_reached_in_one_run(limited, reply):
    server = limited(most_recipients=5, too_many_recipients=reply)
    assert send(to=CROWD).status == "sent"
    email = Email.objects.get()
    assert (reached(server), email.pending, email.refused) == (CROWD, None, None)
    assert len({mail.data for mail in server.received}) == 1


def test_the_transport_alone_reaches_them_too(start_smtp, override):
    server = start_smtp(most_recipients=5)
    override(**mail_settings(SMTP, host=server.host, port=server.port))
    assert message(to=CROWD).send() == 1
    assert reached(server) == CROWD
    assert sum(command.startswith("RCPT") for command in server.commands) == 40 + 35


def test_a_server_that_objects_only_at_the_end_is_asked_for_fewer(limited):
    server = limited()
    server.fail("DOT", "554 Transaction failed: Recipient count exceeds 10.", times=2)
    send(to=CROWD)
    assert (reached(server), len(server.received)) == (CROWD, 4)


def test_a_server_that_hangs_up_on_too_many_is_asked_for_fewer(start_smtp, smtp, configure):
    server = start_smtp(most_recipients=5)
    configure(SERVICES=[smtp_service(server)], RETRY=False)
    server.fail("RCPT", "421 4.7.0 Error: too many errors", matching="user25")
    send(to=CROWD)
    assert reached(server) == CROWD


def test_a_portion_of_bad_addresses_does_not_hold_up_the_rest(limited):
    server = limited()
    server.fail("DOT", "552 Too many recipients", times=2)
    server.fail("RCPT", "550 5.1.1 No such user", matching="user1", times=ALWAYS)
    send(to=CROWD)
    assert reached(server) == CROWD[:10] + CROWD[20:]
    assert sorted(Email.objects.get().refused) == CROWD[10:20]


def test_history_names_those_whom_a_later_portion_did_not_reach(limited, configure):
    server = limited(most_recipients=5)
    configure(DELIVERY="worker")
    server.fail("DOT")
    server.fail("DOT", "554 5.6.0 No", times=ALWAYS)
    email = after_a_pass(to=CROWD)
    assert (email.status, reached(server)) == ("sent", CROWD[:5])
    assert email.refused == {one: [554, "5.6.0 No"] for one in CROWD[5:]}


def test_djangos_backend_does_not_hide_a_refused_recipient(smtp, configure):
    configure(SERVICES=[smtp_service(smtp, backend=DJANGO_SMTP)])
    smtp.fail("RCPT", "550 No such user", matching="user00")
    smtp.fail("RCPT", "451 Later", matching="user01")
    send(to=[f"User <{one}>" for one in CROWD[:3]])
    assert [mail.recipients for mail in smtp.received] == [[CROWD[2]], [CROWD[1]]]
    assert list(Email.objects.get().refused) == [CROWD[0]]


@pytest.mark.parametrize(
    "reply", ["432 4.3.2 Concurrent connections limit exceeded", "432 4.3.2 Thread limit exceeded"]
)
def test_office_365_takes_three_at_once_and_says_so_after_the_content(smtp, reply):
    room, full, refusals = threading.Semaphore(3), threading.Event(), []

    def fault_for(stage, subject):
        if stage != "DOT":
            return None
        if room.acquire(blocking=False):
            full.wait(30)
            room.release()
            return None
        refusals.append(reply)
        full.set()
        return Fault(stage, reply, times=1, matching="", keep=False, before=None)

    smtp.take_fault = fault_for
    assert connection().send_messages([message(str(n)) for n in range(60)]) == 60
    assert (sorted(map(int, smtp.subjects)), statuses()) == (list(range(60)), {"sent": 60})
    assert 0 < len(refusals) < 20
