"""Idle processes hold no slot at the mail server."""

import time

import pytest

from tests.host.support import history, orders, pause, paused, resume
from tests.support import mail
from tests.support.mail import message, send, smtp_service
from tests.support.processes import wait_until

pytestmark = [pytest.mark.host, pytest.mark.django_db(transaction=True)]


def test_eight_long_lived_processes_share_three_connections(site, smtp):
    def scenario(number):
        pause()
        send(f"Order {number}")
        pause()

    smtp.most_connections = 3
    site.settings["IDEMMAIL"] = {}
    for process in [*map(paused, [site.start(scenario, number) for number in range(8)])]:
        paused(resume(process))
    assert (smtp.subjects, history()) == (orders(8), {"sent": 8})


@pytest.mark.parametrize("count", [1, 30])
def test_connections_close_by_themselves(smtp, count):
    assert mail.connection().send_messages([*map(message, orders(count))]) == count
    wait_until(lambda: smtp.open_connections == 0, timeout=8)
    assert smtp.commands[-1].upper() == "QUIT"


def test_an_idle_worker_holds_no_connection(site, smtp, configure):
    configure(DELIVERY="worker")
    send()
    worker = site.processes.manage("deliver_emails", "--loop", **site.settings)
    wait_until(lambda: smtp.received)
    wait_until(lambda: smtp.open_connections == 0, timeout=8)
    assert worker.poll() is None


def test_keep_alive_lengthens_the_idle_time(smtp, configure):
    configure(SERVICES=[smtp_service(smtp, keep_alive=30)])
    send("Order 0")
    time.sleep(3)
    send("Order 1")
    assert (smtp.subjects, smtp.connections) == (orders(2), 1)


def test_connections_are_retired_before_the_server_drops_them(smtp):
    smtp.longest_session = 12
    end, count = time.monotonic() + 13, 0
    while time.monotonic() < end:
        send(f"Order {count}")
        count += 1
        time.sleep(0.25)
    assert (sorted(smtp.subjects), history()) == (orders(count), {"sent": count})
    assert 2 <= smtp.connections < count / 2
