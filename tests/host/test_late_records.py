"""SQLite's lock is taken, so an email's row is written late."""

import gc
import threading
import time
from contextlib import closing, nullcontext
from itertools import count
from unittest import TestCase

import pytest
from django.contrib.auth.models import Group
from django.db import connection, transaction

from django_idemmail.database import backlog
from django_idemmail.exceptions import (
    DeliveryUnknown,
    IdempotencyInProgress,
    IdempotencyUnavailable,
)
from django_idemmail.models import Email, Workspace
from tests.host.support import assert_history, history, in_threads, lock_sqlite, on, only, sql
from tests.support import mail
from tests.support.mail import deliver, message, send
from tests.support.processes import wait_until

pytestmark = [pytest.mark.host, only("sqlite")]


def start_a_send_that_waits_for_the_lock(**options):
    def note(execute, statement, *rest):
        if statement.startswith("INSERT"):
            waiting.set()
        return execute(statement, *rest)

    def plain(_):
        sql("PRAGMA busy_timeout = 60000")
        with connection.execute_wrapper(note):
            send(**options)

    waiting = threading.Event()
    (thread := threading.Thread(target=in_threads, args=[plain, 1])).start()
    assert waiting.wait(30)
    return thread


@pytest.mark.parametrize("delivery", ["inline", "worker"])
def test_a_double_click_beside_a_long_writer(site, smtp, configure, delivery):
    def scenario():
        lock_sqlite("IMMEDIATE", seconds=1.5)
        first = start_a_send_that_waits_for_the_lock()
        send()
        first.join()

    configure(DELIVERY=delivery)
    site.database["OPTIONS"]["timeout"] = 0.3
    site.run(scenario)
    deliver()
    assert (smtp.subjects, history()) == (["Receipt"], {"sent": 1})
    assert Email.objects.get().repeats == 1


@pytest.mark.parametrize("delivery", ["inline", "worker"])
@pytest.mark.parametrize("lock", ["IMMEDIATE", "EXCLUSIVE"])
def test_twins_do_not_take_turns_yielding_beside_a_long_lock(site, smtp, configure, delivery, lock):
    def scenario(lock):
        def click(number):
            time.sleep(number * 0.1)
            return send().replayed

        send("Earlier", key=False, send_immediately=True)
        with closing(lock_sqlite(lock)):
            return sorted(in_threads(click, 2))

    configure(DELIVERY=delivery, TIMEOUT=10)
    site.database["OPTIONS"]["timeout"] = 0.5
    assert site.run(scenario, lock) == [False, True]
    deliver()
    assert (smtp.subjects, history()) == (["Earlier", "Receipt"], {"sent": 2})


def test_a_named_twin_that_waits_for_a_transaction_is_no_repeat_after_its_rollback(site, smtp):
    def scenario():
        with transaction.atomic():
            Group.objects.create(name="Ours")
            first = start_a_send_that_waits_for_the_lock(key="k")
            with pytest.raises(IdempotencyInProgress):
                send(key="k", send_immediately=True)
            transaction.set_rollback(True)
        first.join()

    site.run(scenario)
    assert (smtp.subjects, history()) == (["Receipt"], {"sent": 1})


def test_a_transaction_neither_repeats_nor_waits_for_a_twin_that_waits_for_it(site, smtp):
    def scenario():
        with transaction.atomic():
            Group.objects.create(name="Ours")
            first = start_a_send_that_waits_for_the_lock()
            with (
                TestCase().assertLogs("django_idemmail", "WARNING"),
                pytest.raises(DeliveryUnknown, match="being sent right now"),
            ):
                send()
        first.join()

    site.run(scenario)
    assert (smtp.subjects, Group.objects.count()) == (["Receipt"], 1)
    assert_history(sent=1)


@pytest.mark.parametrize("at_once", [True, False], ids=["just-late", "later"])
@pytest.mark.parametrize("case", ["new", "repeat", "refused"])
def test_named_mail_does_not_set_out_before_its_row_is_written(site, smtp, case, at_once):
    def scenario(at_once):
        def unlock_once_its_row_waits(execute, *statement):
            if backlog._state.writes and at_once:
                other.close()
            return execute(*statement)

        with (
            closing(lock_sqlite("IMMEDIATE")) as other,
            connection.execute_wrapper(unlock_once_its_row_waits),
            transaction.atomic(),
        ):
            Group.objects.count()
            send(key="k")

    if case == "repeat":
        send(key="k")
    elif case == "refused":
        smtp.fail("RCPT", "550 No such user")
    site.database["OPTIONS"]["timeout"] = 0.2
    site.run(scenario, at_once)
    if not at_once:
        assert Email.objects.filter(status="queued").update(due_at="2000-01-01T00:00Z") == 1
        deliver()
    expected = ([], {"failed": 1}) if case == "refused" else (["Receipt"], {"sent": 1})
    assert (smtp.subjects, history()) == expected


@pytest.mark.parametrize("id_is_reused", [False, True])
def test_mail_keeps_a_workspace_that_was_rolled_back(site, smtp, configure, id_is_reused):
    def scenario(id_is_reused):
        with backlog._state.flushing:  # The record waits until after the block.
            with transaction.atomic():
                send()
                transaction.set_rollback(True)
            if id_is_reused:
                Workspace.objects.create(name="other")

    configure(WORKSPACE="shop")
    site.run(scenario, id_is_reused)
    assert Email.objects.get().workspace.name == "shop"
    configure(WORKSPACE="other" if id_is_reused else "shop")
    assert send().replayed is not id_is_reused


def test_named_mail_never_goes_without_its_key_for_want_of_its_workspace(site, smtp, configure):
    def scenario():
        def unlock_after_a_refusal(execute, *statement):
            try:
                return execute(*statement)
            except Exception:
                other.rollback()
                raise

        with (
            closing(lock_sqlite("IMMEDIATE")) as other,
            transaction.atomic(),
            connection.execute_wrapper(unlock_after_a_refusal),
            pytest.raises(IdempotencyUnavailable),
        ):
            send(key="k")
        return [send(key="k").replayed, send(key="k").replayed]

    configure(WORKSPACE="shop")
    site.database["OPTIONS"]["timeout"] = 0.1
    assert (site.run(scenario), smtp.subjects) == ([False, True], ["Receipt"])


def test_a_transaction_replays_beside_another_repeat_that_has_yet_to_find_out(site, smtp):
    def scenario():
        def hold(execute, *statement):
            there.set()
            go_on.wait(30)
            return execute(*statement)

        def plain(_):
            with connection.execute_wrapper(hold):
                send()

        send()
        there, go_on = threading.Event(), threading.Event()
        (other := threading.Thread(target=in_threads, args=[plain, 1])).start()
        there.wait(30)
        with transaction.atomic():
            replayed = send().replayed
        go_on.set()
        other.join()
        return replayed

    assert (site.run(scenario), smtp.subjects) == (True, ["Receipt"])


def test_a_queued_twin_meets_the_record_of_mail_that_went_meanwhile(site, smtp, configure):
    def scenario():
        def after_its_twin_is_queued(execute, statement, *rest):
            if statement.startswith("INSERT"):
                there.set()
                go_on.wait(30)
            return execute(statement, *rest)

        def plain(_):
            with connection.execute_wrapper(after_its_twin_is_queued):
                send()

        there, go_on = threading.Event(), threading.Event()
        with transaction.atomic():
            Group.objects.create(name="Ours")
            (other := threading.Thread(target=in_threads, args=[plain, 1])).start()
            there.wait(30)
            send()
            go_on.set()
            other.join()  # It gives up on our lock, and sends.

    configure(DELIVERY="worker")
    site.database["OPTIONS"]["timeout"] = 0.3
    site.run(scenario)
    deliver()
    assert (smtp.subjects, history()) == (["Receipt"], {"sent": 1})


@on("immediate")
@pytest.mark.parametrize("workspace", [None, "shop"])
def test_a_refused_write_leaves_no_cursor_for_another_thread(site, smtp, configure, workspace):
    def scenario():
        def collect_and_unlock():
            gc.collect()  # An open cursor would wait for our connection, and stop every thread.
            other.close()

        gc.disable()
        connection.ensure_connection()
        other = lock_sqlite("IMMEDIATE")
        send()
        sql("PRAGMA busy_timeout = 5000")
        threading.Timer(0.3, collect_and_unlock).start()
        with transaction.atomic():
            Group.objects.create(name="Ours")

    configure(WORKSPACE=workspace)
    site.database["OPTIONS"]["timeout"] = 0.1
    site.run(scenario)
    assert (smtp.subjects, Group.objects.count()) == (["Receipt"], 1)


@pytest.mark.parametrize("in_transaction", [False, True])
def test_a_batch_waits_once_for_its_new_workspace(site, smtp, configure, in_transaction):
    def scenario(in_transaction):
        def note_the_wait(execute, statement, *rest):
            if statement.startswith(("INSERT", "DELETE", "UPDATE")):
                waits.append(connection.connection.execute("PRAGMA busy_timeout").fetchone()[0])
            return execute(statement, *rest)

        waits = []
        with (
            closing(lock_sqlite("IMMEDIATE")),
            transaction.atomic() if in_transaction else nullcontext(),
            connection.execute_wrapper(note_the_wait),
        ):
            mail.connection().send_messages([message(f"Order {n}") for n in range(4)])
        return waits.count(300), sql("PRAGMA busy_timeout")

    configure(WORKSPACE="shop")
    site.database["OPTIONS"]["timeout"] = 0.3
    assert site.run(scenario, in_transaction) == [1, [[300]]]
    assert list(Email.objects.values_list("workspace__name", "status")) == [("shop", "sent")] * 4


def test_named_mail_in_a_batch_has_its_own_wait_for_a_new_workspace(site, smtp, configure):
    def scenario():
        def unlock_for_the_second_wait(execute, statement, *rest):
            patient = connection.connection.execute("PRAGMA busy_timeout").fetchone() == (300,)
            if patient and statement.startswith("INSERT") and next(waits) == 2:
                other.close()
            return execute(statement, *rest)

        other, waits = lock_sqlite("IMMEDIATE"), count(1)
        with connection.execute_wrapper(unlock_for_the_second_wait):
            return mail.connection().send_messages([message("A"), message("B", key="k")])

    configure(WORKSPACE="shop")
    site.database["OPTIONS"]["timeout"] = 0.3
    assert (site.run(scenario), sorted(smtp.subjects)) == (2, ["A", "B"])


def test_mail_is_recorded_though_the_lock_refused_the_connection(site, smtp):
    def scenario():
        connection.close()
        with closing(lock_sqlite("EXCLUSIVE")):
            send()

    site.database["OPTIONS"].update(timeout=0.3, init_command="PRAGMA synchronous=NORMAL")
    site.run(scenario)
    assert (smtp.subjects, history()) == (["Receipt"], {"sent": 1})


def test_a_double_click_with_autocommit_off_waits_and_replays(site, smtp):
    def scenario():
        def click(number):
            if number:
                wait_until(Email.objects.exists)
            transaction.set_autocommit(False)
            return send().replayed

        return in_threads(click, 2)

    smtp.fail("DATA", before=lambda: time.sleep(0.5))
    assert (site.run(scenario), smtp.subjects) == ([False, True], ["Receipt"])
