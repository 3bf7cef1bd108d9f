"""No send stalls the site for want of a connection, and what a send opened, it gives back."""

import asyncio
import multiprocessing
import os
import sys
import threading
import time
from contextlib import nullcontext

import pytest
from django.contrib.auth.models import Group
from django.db import connection, transaction

from django_idemmail.exceptions import DeliveryFailed, IdempotencyUnavailable
from tests.host.support import (
    assert_history,
    get_all,
    in_threads,
    on,
    only,
    orders,
    pause,
    paused,
    result,
    sql,
)
from tests.support import mail
from tests.support.mail import message, send
from tests.support.processes import wait_until
from tests.support.proxy import Proxy

pytestmark = pytest.mark.host
needs_server = only("postgresql", "mysql")


@on("pgbouncer", "pool", "pool-and-pgbouncer")
@pytest.mark.parametrize("kind", ["guessed", "named"])
def test_more_requests_than_pooled_connections_all_send(site, smtp, kind):
    site.database["ATOMIC_REQUESTS"] = True
    pool_size = 4 if site.database["OPTIONS"].get("pool") else 20
    url = site.gunicorn("--threads=30")
    urls = [f"{url}/order?number={n}&{kind}&together={pool_size}" for n in range(30)]
    assert get_all(urls, at_once=30) == {200: 30}
    assert sorted(smtp.subjects) == orders(30)
    assert_history(sent=30)


@on("pgbouncer", "pool-and-pgbouncer")
def test_nothing_relies_on_a_session_that_a_pooler_forgets(site, smtp):
    def scenario():
        return sum(send(f"Order {n % 25}", key=f"order-{n % 25}").replayed for n in range(50))

    assert site.run(scenario) == 25
    assert sorted(smtp.subjects) == orders(25)
    assert_history(sent=25)


@needs_server
@pytest.mark.parametrize(
    "limit", ["role", pytest.param("pgbouncer", marks=only("postgresql"))], ids=str
)
class TestWithNoSecondConnection:
    @pytest.fixture(autouse=True)
    def _one_connection(self, site, limit):
        {"role": site.use_role, "pgbouncer": site.use_pgbouncer}[limit](1)

    def test_guessed_mail_goes_once_and_is_recorded_later(self, site, smtp):
        def scenario():
            with transaction.atomic():
                Group.objects.create(name="Ours")
                replayed = [send().replayed, send().replayed]
            return [*replayed, send().replayed]

        assert site.run(scenario, deadline=30) == [False, True, True]
        assert (smtp.subjects, Group.objects.count()) == (["Receipt"], 1)
        assert_history(sent=1)

    def test_named_mail_that_cannot_wait_is_refused_and_its_key_is_free(self, site, smtp):
        def scenario():
            with transaction.atomic():
                Group.objects.create(name="Ours")
                with pytest.raises(IdempotencyUnavailable):
                    send(key="k", send_immediately=True)
            return send(key="k").replayed

        assert site.run(scenario, deadline=30) is False
        assert (smtp.subjects, Group.objects.count()) == (["Receipt"], 1)


@on("pool", "pool-and-pgbouncer")
def test_threads_that_send_leave_the_pool_whole(site, smtp):
    def scenario():
        def batch():
            mail.connection().send_messages([message(f"Order {n}") for n in range(12)])

        def refused():
            with pytest.raises(DeliveryFailed):
                send("Refused", to=["nobody@example.com"])

        async def on_a_loop():
            send("From a loop")

        sends = [
            message("Guessed").send,
            message("Guessed").send,
            message("Named", key="k").send,
            message("Always", key=False).send,
            refused,
            batch,
            lambda: asyncio.run(on_a_loop()),
        ]
        connection.pool.open(wait=True)
        for one in sends:
            (thread := threading.Thread(target=one)).start()
            thread.join()
            stats = connection.pool.get_stats()
            if stats["pool_available"] != stats["pool_size"]:
                return f"Send {sends.index(one)} kept a connection: {stats}"
        return Group.objects.count()

    smtp.fail("RCPT", "550 no such user", matching="nobody")
    assert site.run(scenario) == 0
    assert len(smtp.received) == 16
    assert_history(sent=16, failed=1)


@needs_server
def test_threads_that_live_on_keep_no_connection_that_a_send_opened(site, smtp):
    def scenario():
        sent = threading.Barrier(4, action=pause)
        in_threads(lambda number: (send(f"Order {number}"), sent.wait()), 4)

    site.use_role(20)
    paused(site.start(scenario))
    wait_until(lambda: site.open_connections() == 0, timeout=15)
    assert sorted(smtp.subjects) == orders(4)


@on("default", "wal", "pool", "pool-and-pgbouncer")
def test_async_views_that_query_and_then_send(site, smtp):
    url = site.uvicorn()
    urls = [f"{url}/async-order?number={n}" for n in range(6)]
    assert get_all(urls, at_once=6) == get_all(urls, at_once=6) == {200: 6}
    assert get_all([f"{url}/async-order?number=6&named"] * 2, at_once=1) == {200: 2}
    assert sorted(smtp.subjects) == orders(7)
    assert_history(sent=7)


@on("pool", "pool-and-pgbouncer")
@pytest.mark.parametrize("kind", ["guessed", "named"])
def test_views_that_hold_the_whole_pool_send_from_other_threads(site, smtp, kind):
    url = site.uvicorn()
    urls = [f"{url}/threaded-order?number={n}&{kind}&together=4" for n in range(4)]
    assert get_all(urls, at_once=4) == {200: 4}
    assert sorted(smtp.subjects) == orders(4)
    assert_history(sent=4)


@on("pool")
def test_threads_wait_their_turn_at_a_busy_pool_where_there_is_no_second_connection(site, smtp):
    def scenario():
        def work(thread):
            for number in range(thread * 5, thread * 5 + 5):
                sql("SELECT pg_sleep(0.02)")
                connection.close()
                send(f"Order {number}", key=f"order-{number}")

        in_threads(work, 8)

    site.use_role(4)
    site.run(scenario)
    assert sorted(smtp.subjects) == orders(40)
    assert_history(sent=40)


class HangingProxy(Proxy):
    """As after a failover: the newest connection stays open, and answers no more."""

    def __init__(self, target_port):
        super().__init__(target_port)
        self.over, self._hung = threading.Event(), ()

    def hang_newest(self):
        self._hung = self._sockets[-2:]

    def passes(self, source, sink, is_reply):
        return source not in self._hung or not self.over.wait()


@needs_server
def test_a_second_connection_that_hangs_is_replaced(site, smtp, configure):
    def scenario():
        def at_once(number):
            with transaction.atomic():
                return send(f"Order {number}", key=f"order-{number}", send_immediately=True).status

        at_once(0)
        pause()
        with pytest.raises(IdempotencyUnavailable):
            at_once(1)
        time.sleep(1.5)
        return at_once(1)

    configure(TIMEOUT=2)
    with HangingProxy(3306 if connection.vendor == "mysql" else 5432) as proxy:
        site.database["PORT"] = proxy.port
        process = paused(site.start(scenario))
        proxy.hang_newest()
        try:
            assert result(process) == "sent"
        finally:
            proxy.over.set()
    assert smtp.subjects == orders(2)


@needs_server
def test_a_database_that_takes_long_to_refuse_is_waited_for_once(site, smtp):
    def scenario():
        return send().status

    class SlowToRefuse(Proxy):
        def admits(self):
            time.sleep(1)
            return False

    with SlowToRefuse(0) as proxy:
        site.database["PORT"] = proxy.port
        assert site.run(scenario) == "sent"
    assert (proxy.turned_away, smtp.subjects) == (1, ["Receipt"])


@needs_server
def test_sends_leave_other_pages_their_connections(site, smtp):
    site.use_role(6)
    site.database.update(CONN_MAX_AGE=600, ATOMIC_REQUESTS=True)
    url = site.gunicorn("--threads=4")
    urls = [f"{url}/order?number={n}&together=3" for n in range(3)]
    assert get_all(urls, at_once=3) == {200: 3}
    assert get_all([f"{url}/page?together=4"] * 20, at_once=4) == {200: 20}
    assert sorted(smtp.subjects) == orders(3)
    assert_history(sent=3)


@needs_server
def test_a_process_has_one_extra_connection_and_closes_it_when_idle(site, smtp):
    def scenario():
        sent = threading.Barrier(4, action=pause)

        def work(number):
            with transaction.atomic():
                Group.objects.count()
                send(f"Order {number}")
                sent.wait()
                send(f"Order {number + 4}")

        in_threads(work, 4)

    site.use_role(20)
    process = paused(site.start(scenario))
    assert site.open_connections() <= 5
    wait_until(lambda: site.open_connections() == 4, timeout=15)
    result(process)
    assert sorted(smtp.subjects) == orders(8)
    assert_history(sent=8)


@on("default", "pool")
@pytest.mark.parametrize("atomic", [False, True], ids=["autocommit", "atomic"])
def test_children_share_no_connection_with_the_process_that_forked(site, smtp, atomic):
    def scenario(atomic):
        def send_ten(first):
            for number in range(first, first + 10):
                with transaction.atomic() if atomic else nullcontext():
                    send(f"Order {number}")

        send_ten(0)
        if atomic:  # This connection is the project's own, and so is the duty to close it.
            connection.close()
            if connection.vendor == "postgresql":
                connection.close_pool()
        fork = multiprocessing.get_context("fork")
        children = [fork.Process(target=send_ten, args=[n], daemon=True) for n in (10, 20, 30)]
        for child in children:
            child.start()
        send_ten(40)
        for child in children:
            child.join(20)
        return [child.exitcode for child in children]

    assert site.run(scenario, atomic) == [0, 0, 0]
    assert sorted(smtp.subjects) == orders(50)
    assert smtp.connections >= 4
    assert_history(sent=50)


@pytest.mark.parametrize("other", ["thread", "child"])
def test_a_slow_query_of_one_send_holds_up_no_other(site, smtp, configure, other):
    def scenario(other):
        def stall(execute, statement, *rest):
            if "idemmail_workspace" in statement:
                there.set()
                go_on.wait(60)
            return execute(statement, *rest)

        def slowly(_):
            with connection.execute_wrapper(stall):
                send("Order 0")

        there, go_on = threading.Event(), threading.Event()
        (slow := threading.Thread(target=in_threads, args=[slowly, 1])).start()
        there.wait(30)
        kind = (
            threading.Thread if other == "thread" else multiprocessing.get_context("fork").Process
        )
        (quick := kind(target=send, args=["Order 1"], daemon=True)).start()
        quick.join(20)
        held_up = quick.is_alive()
        go_on.set()
        slow.join()
        return held_up

    configure(WORKSPACE="shop")
    assert site.run(scenario, other) is False
    assert smtp.subjects == ["Order 1", "Order 0"]


@needs_server
def test_a_child_that_exits_leaves_its_parents_connections_working(site, smtp):
    def scenario():
        with transaction.atomic():
            send("Order 0")
        connection.close()
        if not (child := os.fork()):
            sys.exit()  # Unlike multiprocessing, this runs the exit handlers.
        os.waitpid(child, 0)
        with transaction.atomic():
            return send("Order 1", key="k", send_immediately=True).status

    assert site.run(scenario) == "sent"
    assert smtp.subjects == orders(2)
    assert_history(sent=2)
