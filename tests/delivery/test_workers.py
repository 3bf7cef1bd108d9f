"""Real `deliver_emails --loop` processes."""

import time

import pytest
from django.db import connection

from django_idemmail import clock
from django_idemmail.models import Email, Outage
from tests.delivery.support import ALWAYS, Gate, kinds, queue_many, queued, statuses
from tests.providers.server import accept
from tests.support.mail import deliver
from tests.support.processes import output, wait_until
from tests.support.proxy import Proxy

LOOP = """
    from django.core.management import call_command
    print("ready", flush=True)
    call_command("deliver_emails", "--loop", "--interval=0.05")
"""


@pytest.fixture
def start_workers(processes):
    def start(count, **settings):
        workers = [processes.script(LOOP, **settings) for _ in range(count)]
        for worker in workers:
            assert worker.stdout.readline() == "ready\n"
        return workers

    return start


def stop(worker):
    worker.terminate()
    return output(worker)


def test_workers_share_the_queue(smtp, start_workers, configure):
    configure(CONNECTIONS=2)
    smtp.fail("DOT", times=ALWAYS, before=(gate := Gate()))
    subjects = queue_many(120)
    workers = start_workers(3)
    wait_until(lambda: len(gate.arrivals) == 6)
    gate.open()
    wait_until(lambda: statuses() == {"sent": 120})
    counts = [line.split()[0] for worker in workers for line in stop(worker).splitlines()]
    assert sum(map(int, counts)) == 120
    assert sorted(smtp.subjects) == subjects


def test_one_probe_at_a_time_across_workers(smtp, start_workers):
    smtp.fail("CONNECT", "421 closing", times=ALWAYS)
    subjects = queue_many(10)
    deliver()
    smtp.recover()
    smtp.fail("CONNECT", times=ALWAYS, before=(gate := Gate()))
    start_workers(3)
    wait_until(lambda: gate.arrivals)
    subjects += [queued(f"Reminder {number}").subject for number in range(5)]
    wait_until(lambda: statuses() == {"held": 15})
    time.sleep(0.3)
    assert len(gate.arrivals) == 1
    gate.open()
    wait_until(lambda: statuses() == {"sent": 15})
    assert (sorted(smtp.subjects), Outage.objects.count()) == (subjects, 0)


def test_sigterm_lets_attempts_finish(smtp, start_workers):
    smtp.fail("DOT", times=ALWAYS, before=(gate := Gate()))
    queue_many(20)
    (worker,) = start_workers(1)
    wait_until(lambda: len(gate.arrivals) == 5)
    worker.terminate()
    wait_until(lambda: Email.objects.filter(due_at__lte=clock.now()).count() == 15)
    gate.open()
    assert output(worker) == "5 sent"
    assert statuses() == {"sent": 5, "queued": 15}


def test_a_kill_leaves_one_unknown_for_each_connection(smtp, start_workers, travel):
    smtp.fail("DOT", times=ALWAYS, before=(gate := Gate()))
    subjects = queue_many(20)
    (worker,) = start_workers(1)
    wait_until(lambda: len(gate.arrivals) == 5)
    worker.kill()
    worker.wait()
    gate.open()
    travel(5 * clock.MINUTE)
    deliver()
    assert (statuses(), sorted(smtp.subjects)) == ({"sent": 15, "unknown": 5}, subjects)


def test_a_kill_leaves_no_doubt_where_the_service_takes_keys(provider, start_workers, travel):
    provider.answer(lambda handler: (gate(), accept(handler)))
    gate, email = Gate(), queued()
    (worker,) = start_workers(1)
    wait_until(lambda: gate.arrivals)
    worker.kill()
    worker.wait()
    gate.open()
    travel(5 * clock.MINUTE)
    deliver()
    assert (statuses(), kinds(email)) == ({"sent": 1}, ["lapsed", "accepted"])
    assert provider.keys == [f"idemmail-{email.pk.hex}"] * 2


@pytest.fixture
def database_proxy(server_database):
    default_port = {"postgresql": 5432, "mysql": 3306}[connection.vendor]
    with Proxy(int(connection.settings_dict["PORT"] or default_port)) as proxy:
        proxy.databases = {"default": {**connection.settings_dict, "PORT": proxy.port}}
        yield proxy


def restart(proxy, meanwhile=lambda: None):
    proxy.cut()
    meanwhile()
    wait_until(lambda: proxy.turned_away >= 3)
    proxy.up, proxy.turned_away = True, 0


def test_a_worker_outlives_database_restarts(smtp, start_workers, database_proxy):
    smtp.fail("DOT", times=ALWAYS, before=(gate := Gate()))
    subjects = queue_many(30)
    (worker,) = start_workers(1, DATABASES=database_proxy.databases)
    wait_until(lambda: len(gate.arrivals) == 5)
    restart(database_proxy, meanwhile=gate.open)  # With results to write down.
    wait_until(lambda: statuses() == {"sent": 30})
    restart(database_proxy)  # While idle.
    subjects.append(queued("Reminder").subject)
    wait_until(lambda: statuses() == {"sent": 31})
    stop(worker)
    assert sorted(smtp.subjects) == subjects


def test_a_restart_between_attempts_leaves_no_doubt(smtp, start_workers, database_proxy, travel):
    smtp.fail("DOT", "451 later", before=(gate := Gate()))
    queued()
    start_workers(1, DATABASES=database_proxy.databases)
    wait_until(lambda: gate.arrivals)
    restart(database_proxy, meanwhile=gate.open)
    wait_until(lambda: "sending" not in statuses())
    travel(61)
    deliver()
    wait_until(lambda: "sent" in statuses())  # The worker's own quick retry may have it.
    assert (statuses(), len(smtp.received)) == ({"sent": 1}, 1)
