"""Where the second connection cannot read, the caller's own tells what must not be sent."""

import sqlite3
import threading
import time
from contextlib import closing, contextmanager

import pytest
from django.contrib.auth.models import Group
from django.db import connection, transaction

from django_idemmail.exceptions import IdempotencyUnavailable, RecipientBlocked
from django_idemmail.models import Email, Suppression
from tests.host.support import assert_history, in_threads, only, sql
from tests.support import mail
from tests.support.mail import message, send
from tests.support.processes import wait_until

pytestmark = pytest.mark.host


def reads_are_refused():
    with closing(sqlite3.connect(connection.settings_dict["NAME"], timeout=0)) as other:
        try:
            other.execute("SELECT count(*) FROM auth_group")
        except sqlite3.OperationalError:
            return True
    return False


@contextmanager
def transaction_that_alone_can_read():
    """On SQLite, a writer that waits for this reader keeps new readers out."""
    write = [lambda _: Group.objects.create(name="Theirs"), 1]
    writer = threading.Thread(target=in_threads, args=write)
    with transaction.atomic():
        Group.objects.count()
        if connection.vendor == "sqlite":
            writer.start()
            wait_until(reads_are_refused)
        yield
    if connection.vendor == "sqlite":
        writer.join()
        assert Group.objects.filter(name="Theirs").exists()


@pytest.fixture
def alone(site):
    if connection.vendor != "sqlite":
        site.use_role(1)
    return site


@pytest.mark.parametrize("workspace", [None, "shop"])
def test_a_repeat_is_held_back(alone, smtp, configure, workspace):
    def scenario():
        send("Old")
        with transaction_that_alone_can_read():
            return [send("Old").replayed, send("New").replayed, send("New").replayed]

    configure(WORKSPACE=workspace)
    assert alone.run(scenario) == [True, False, True]
    assert smtp.subjects == ["Old", "New"]
    assert_history(sent=2)
    assert list(Email.objects.values_list("workspace__name", flat=True)) == [workspace] * 2


@pytest.mark.parametrize("key", [None, False], ids=["guessed", "always"])
def test_a_suppressed_address_gets_nothing(alone, smtp, key):
    def scenario(key):
        Suppression.objects.create(address="ann@example.com")
        with transaction_that_alone_can_read(), pytest.raises(RecipientBlocked):
            send(key=key)

    alone.run(scenario, key)
    assert smtp.subjects == []
    assert_history(failed=1)


@only("sqlite")
def test_a_transaction_that_has_not_read_waits_for_the_writer_and_can_still_write(site, smtp):
    def scenario():
        def lock_for_a_while(_):
            sql("BEGIN EXCLUSIVE")
            time.sleep(1)
            sql("COMMIT")

        send()
        threading.Thread(target=in_threads, args=[lock_for_a_while, 1]).start()
        wait_until(reads_are_refused)
        with transaction.atomic():
            replayed = send().replayed
            Group.objects.create(name="Ours")
        return replayed

    assert (site.run(scenario), smtp.subjects, Group.objects.count()) == (True, ["Receipt"], 1)


@only("sqlite")
def test_a_batch_waits_once_for_a_lock_that_stays(site, smtp):
    def scenario():
        def note(execute, statement, *rest):
            if not statement.startswith("PRAGMA"):
                waits.append(connection.connection.execute("PRAGMA busy_timeout").fetchone()[0])
            return execute(statement, *rest)

        waits = []
        with closing(sqlite3.connect(connection.settings_dict["NAME"])) as other:
            Group.objects.count()
            other.execute("BEGIN EXCLUSIVE")
            with transaction.atomic(), connection.execute_wrapper(note):
                mail.connection().send_messages([message(f"Order {n}") for n in range(3)])
        return waits.count(500), sql("PRAGMA busy_timeout")

    site.database["OPTIONS"]["timeout"] = 0.5
    assert site.run(scenario) == [1, [[500]]]
    assert_history(sent=3)


@only("sqlite")
def test_named_mail_never_goes_without_its_key_for_want_of_its_workspace(site, smtp, configure):
    def scenario():
        def unlock_after_a_refusal(execute, *statement):
            try:
                return execute(*statement)
            except Exception:
                other.rollback()
                raise

        with closing(sqlite3.connect(connection.settings_dict["NAME"])) as other:
            other.execute("BEGIN IMMEDIATE")
            with (
                transaction.atomic(),
                connection.execute_wrapper(unlock_after_a_refusal),
                pytest.raises(IdempotencyUnavailable),
            ):
                send(key="k")
        return [send(key="k").replayed, send(key="k").replayed]

    configure(WORKSPACE="shop")
    site.database["OPTIONS"]["timeout"] = 0.1
    assert (site.run(scenario), smtp.subjects) == ([False, True], ["Receipt"])
