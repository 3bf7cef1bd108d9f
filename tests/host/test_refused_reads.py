"""Where the second connection cannot read, the caller's own tells what must not be sent."""

import sqlite3
import threading
import time
from contextlib import closing, contextmanager, suppress

import pytest
from django.contrib.auth.models import Group
from django.db import connection, transaction
from django.db.backends.signals import connection_created

from django_idemmail.accept import memory
from django_idemmail.exceptions import RecipientBlocked
from django_idemmail.models import Email, Suppression, Workspace
from django_idemmail.models.suppression import scope_of
from tests.host.support import assert_history, history, in_threads, lock_sqlite, only, sql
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

    def write(_):
        sql("PRAGMA busy_timeout = 60000")
        Group.objects.create(name="Theirs")

    writer = threading.Thread(target=in_threads, args=[write, 1])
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


def test_a_suppressed_address_gets_nothing_behind_other_mail_in_a_batch(alone, smtp):
    def scenario():
        addresses = [f"no{n}@example.com" for n in range(30)]
        Suppression.objects.bulk_create(Suppression(address=one) for one in addresses)
        names = [f"no{n}" if n >= 10 and n % 2 else f"yes{n}" for n in range(30)]
        batch = [message(name, to=[f"{name}@example.com"]) for name in names]
        with transaction_that_alone_can_read(), pytest.raises(RecipientBlocked):
            mail.connection().send_messages(batch)

    for _ in range(30):  # So that a line forms, whose emails set out behind others.
        smtp.fail("DATA", before=lambda: time.sleep(0.05))
    alone.run(scenario)
    assert [subject[:3] for subject in smtp.subjects] == ["yes"] * 20
    assert_history(sent=20, failed=10)


@only("sqlite")
def test_a_transaction_that_has_not_read_waits_for_the_writer_and_takes_no_lock(site, smtp):
    def scenario():
        send()
        lock_sqlite("EXCLUSIVE", seconds=0.5)
        with transaction.atomic():
            replayed = [send().replayed, send("Always", key=False).replayed]
            lock_sqlite("EXCLUSIVE").close()
            Group.objects.create(name="Ours")
        return replayed

    assert (site.run(scenario), Group.objects.count()) == ([True, False], 1)
    assert smtp.subjects == ["Receipt", "Always"]


@only("sqlite")
def test_a_batch_in_a_transaction_waits_once_for_a_lock_that_stays(site, smtp):
    def scenario():
        def note(execute, *statement):
            tries.append(statement)
            return execute(*statement)

        def watch(connection, **kwargs):
            connection.execute_wrappers.insert(0, note)

        tries = []
        with closing(lock_sqlite("EXCLUSIVE")), transaction.atomic():
            connection_created.connect(watch)
            mail.connection().send_messages([message(f"Order {n}") for n in range(3)])
            return len(tries), sql("PRAGMA busy_timeout")

    site.database["OPTIONS"]["timeout"] = 1
    tries, timeout = site.run(scenario)
    assert 0 < tries < 35  # One wait is 20 tries at most, and each later read is one.
    assert timeout == [[1000]]
    assert_history(sent=3)


@only("sqlite")
@pytest.mark.parametrize("second", ["Old", "Suppressed"])
def test_a_write_that_timed_out_does_not_cut_short_the_next_read(site, smtp, second):
    def scenario(second):
        def commit_slowly_before_the_second_look(execute, statement, *rest):
            if "idemmail_outage" in statement and "idemmail_suppression" in statement:
                looks.append(statement)
                if len(looks) == 2:
                    writer.close()
                    lock_sqlite("EXCLUSIVE", seconds=0.5)
            return execute(statement, *rest)

        send("Old", to=["old@example.com"])
        Suppression.objects.create(address="suppressed@example.com")
        batch = [message(name, to=[f"{name.lower()}@example.com"]) for name in ("New", second)]
        writer, looks = lock_sqlite("IMMEDIATE"), []
        with (
            connection.execute_wrapper(commit_slowly_before_the_second_look),
            suppress(RecipientBlocked),
        ):
            mail.connection().send_messages(batch)
        return len(looks)

    site.database["OPTIONS"]["timeout"] = 3
    assert (site.run(scenario, second), smtp.subjects) == (2, ["Old", "New"])


@only("sqlite")
@pytest.mark.parametrize("to", ["ann@example.com", "bob@example.com"], ids=["repeat", "suppressed"])
def test_one_refused_read_does_not_lose_the_workspace(site, smtp, configure, to):
    def scenario(to):
        def unlock_after_a_refusal(execute, *statement):
            try:
                return execute(*statement)
            except Exception:
                other.close()
                raise

        other = lock_sqlite("EXCLUSIVE")
        with connection.execute_wrapper(unlock_after_a_refusal), suppress(RecipientBlocked):
            send(to=[to])

    configure(WORKSPACE="shop")
    send()
    shop = Workspace.objects.get()
    Suppression.objects.create(address="bob@example.com", workspace=shop, scope=scope_of(shop.pk))
    site.database["OPTIONS"]["timeout"] = 0.1
    site.run(scenario, to)
    assert smtp.subjects == ["Receipt"]


@only("sqlite")
def test_a_reader_does_not_wait_for_a_twin_whose_read_it_holds_up(site, smtp):
    def scenario():
        def unread(_):
            with transaction.atomic():
                replayed.append(send().replayed)

        send()
        replayed = []
        with transaction_that_alone_can_read():
            (twin := threading.Thread(target=in_threads, args=[unread, 1])).start()
            wait_until(lambda: memory._remembered)
            replayed.append(send().replayed)
        twin.join()
        return replayed

    assert (site.run(scenario), smtp.subjects) == ([True, True], ["Receipt"])


@only("sqlite")
def test_a_refused_read_of_the_workspace_gives_the_transaction_no_lock(site, smtp, configure):
    def scenario():
        with transaction.atomic():
            lock_sqlite("EXCLUSIVE", seconds=1.5)
            send("New")
            lock_sqlite("EXCLUSIVE").close()

    configure(WORKSPACE="shop")
    send("Old")
    site.database["OPTIONS"]["timeout"] = 1
    site.run(scenario)
    assert (smtp.subjects, history()) == (["Old", "New"], {"sent": 2})
