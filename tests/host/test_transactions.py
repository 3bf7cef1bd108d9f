"""No send ends the caller's transaction, breaks it or deadlocks with it."""

import resource
import threading
import time

import pytest
from django.contrib.auth.models import Group
from django.db import connection, transaction

from django_idemmail.database import backlog
from django_idemmail.models import Email, IdempotencyKey, Workspace
from tests.host.support import (
    ISOLATIONS,
    assert_history,
    get_all,
    history,
    in_threads,
    on,
    only,
    orders,
    sql,
)
from tests.support.mail import send

pytestmark = pytest.mark.host


@on(*ISOLATIONS)
@pytest.mark.parametrize("named", [False, True], ids=["guessed", "named"])
def test_four_threads_send_the_same_emails(site, smtp, named):
    def scenario(named):
        def send_all(_):
            for n in range(40):
                send(f"Order {n}", bcc=["files@example.com"], key=f"order-{n}" if named else None)

        in_threads(send_all, 4)

    site.run(scenario, named)
    assert sorted(smtp.subjects) == orders(40)
    assert_history(sent=40)


@on(*ISOLATIONS, "immediate")
@pytest.mark.parametrize("named", [False, True], ids=["guessed", "named"])
def test_four_transactions_write_their_own_rows_and_send_the_same_emails(site, smtp, named):
    def scenario(named):
        def send_all(thread):
            for n in range(15):
                with transaction.atomic():
                    Group.objects.create(name=f"{thread} {n}")
                    key = f"order-{n}" if named else None
                    send(f"Order {n}", bcc=["files@example.com"], key=key)

        in_threads(send_all, 4)

    site.run(scenario, named)
    assert Group.objects.count() == 60
    assert sorted(smtp.subjects) == orders(15)
    assert_history(sent=15)


@on("default", "wal", "repeatable-read")
@pytest.mark.parametrize(
    ("kind", "server"),
    [("named", "--threads=4"), ("named", "--workers=4"), ("guessed", "--threads=4")],
)
def test_requests_that_read_and_then_send_are_double_clicked(site, smtp, kind, server):
    site.database["ATOMIC_REQUESTS"] = True
    url = site.gunicorn(server)
    urls = [f"{url}/order?number={n // 2}&{kind}" for n in range(80)]
    assert get_all(urls, at_once=4) == {200: 80}
    assert sorted(smtp.subjects) == orders(40)
    assert_history(sent=40)


@on(*ISOLATIONS)
def test_a_transaction_reads_sends_and_then_writes(site, smtp):
    def scenario():
        for number, key in enumerate([None, False, "k"]):
            with transaction.atomic():
                Group.objects.count()
                send(f"Order {number}", key=key)
                time.sleep(0.3)  # A record written meanwhile would outdate SQLite's snapshot.
                Group.objects.create(name=number)

    site.run(scenario)
    assert (smtp.subjects, Group.objects.count()) == (orders(3), 3)
    assert_history(sent=3)


@on("default", "wal")
@pytest.mark.parametrize("named", [False, True], ids=["guessed", "named"])
def test_a_loop_over_an_open_cursor_sends_beside_another_writer(site, smtp, named):
    def scenario(named):
        Group.objects.bulk_create(Group(name=number) for number in range(300))
        for number, _ in zip(range(10), Group.objects.iterator(chunk_size=1), strict=False):
            if connection.vendor != "sqlite" or sql("PRAGMA journal_mode") == [("wal",)]:
                in_threads(lambda _, number=number: Group.objects.create(name=f"New {number}"), 1)
            send(f"Order {number}", key=f"order-{number}" if named else None)

    site.run(scenario, named, deadline=30)
    assert smtp.subjects == orders(10)
    assert_history(sent=10)


@on("wal")
def test_a_loop_over_an_open_cursor_waits_for_another_writer(site, smtp):
    def scenario():
        def write_slowly(_):
            with transaction.atomic():
                Group.objects.create(name="Theirs")
                locked.set()
                time.sleep(0.5)

        Group.objects.bulk_create(Group(name=number) for number in range(300))
        locked = threading.Event()
        for _ in Group.objects.iterator(chunk_size=1):
            threading.Thread(target=in_threads, args=[write_slowly, 1]).start()
            locked.wait()
            return send(key="k").status

    assert (site.run(scenario), Group.objects.count()) == ("sent", 301)


@only("sqlite")
def test_a_record_that_has_no_table_does_not_hold_up_the_exit(site, smtp):
    def scenario():
        with transaction.atomic():
            send()
        return len(backlog._state.writes)

    site.use_empty_database()
    assert (site.run(scenario), smtp.subjects) == (0, ["Receipt"])


@on("default", "wal", "immediate", "serializable")
def test_a_rollback_keeps_a_guessed_key_and_drops_named_mail(site, smtp):
    def scenario():
        with transaction.atomic():
            Group.objects.create(name="Ours")
            send("Guessed")
            send("Named", key="k")
            transaction.set_rollback(True)

    site.run(scenario)  # It exits at once, so the record may not wait for a later send.
    assert (history(), Group.objects.count()) == ({"sent": 1}, 0)
    assert [send("Guessed").replayed, send("Named", key="k").replayed] == [True, False]
    assert smtp.subjects == ["Guessed", "Named"]


@on("default", "repeatable-read")
@pytest.mark.parametrize("keys", [["k", None], [None, "k"]], ids=["named-first", "plain-first"])
def test_the_first_sends_of_a_workspace_share_a_transaction(site, smtp, configure, keys):
    def scenario(keys):
        for _ in range(2):
            with transaction.atomic():
                for number, key in enumerate(keys):
                    send(f"Order {number}", key=key)

    configure(WORKSPACE="shop")
    site.run(scenario, keys, deadline=30)
    assert sorted(smtp.subjects) == orders(2)
    assert_history(sent=2)
    assert [email.workspace.name for email in Email.objects.all()] == ["shop", "shop"]


def test_a_workspace_that_was_rolled_back_is_made_again(site, smtp, configure):
    def scenario():
        with transaction.atomic():
            send("Undone", key="undone")
            transaction.set_rollback(True)
        return [send(key="k").replayed, send(key="k").replayed]

    configure(WORKSPACE="shop")
    assert site.run(scenario) == [False, True]
    assert (smtp.subjects, Email.objects.get().workspace.name) == (["Receipt"], "shop")


@pytest.mark.parametrize("locked", ["workspace", "history", "keys"])
def test_a_send_does_not_wait_for_rows_that_its_caller_has_locked(site, smtp, configure, locked):
    def scenario(locked):
        model = {"workspace": Workspace, "history": Email, "keys": IdempotencyKey}[locked]
        send("Order 0")
        with transaction.atomic():
            Group.objects.create(name="Ours")
            assert list(model.objects.select_for_update())
            send("Order 0")
            send("Order 1")

    configure(WORKSPACE="shop")
    site.run(scenario, locked, deadline=30)
    assert (smtp.subjects, Group.objects.count()) == (orders(2), 1)
    assert_history(sent=2)


def test_one_transaction_holds_20000_sends(site, configure):
    def scenario():
        def megabytes():
            return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024

        before, locks = megabytes(), 0
        with transaction.atomic():
            for number in range(20_000):
                send(f"Order {number}", key=f"order-{number}")
            if connection.vendor == "postgresql":
                [(locks,)] = sql("SELECT count(*) FROM pg_locks WHERE pid = pg_backend_pid()")
        return locks, megabytes() - before

    configure(DELIVERY="worker")
    site.database["OPTIONS"] = connection.settings_dict["OPTIONS"]
    locks, growth = site.run(scenario, deadline=300)
    assert locks < 100
    assert growth < 300
    assert history() == {"queued": 20_000}
    assert send("Order 19999", key="order-19999").replayed
