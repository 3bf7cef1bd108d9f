"""Trouble with one email, or at one moment, that must not spread."""

import sqlite3
import threading
import time
from contextlib import closing

import pytest
from django.contrib.auth.models import Group
from django.db import OperationalError, transaction
from django.db import connection as database

from django_idemmail import signals
from django_idemmail.backends import EmailBackend
from django_idemmail.database import Database, backlog
from django_idemmail.database.connection import SecondConnection
from django_idemmail.delivery import records
from django_idemmail.exceptions import DeliveryUnknown
from django_idemmail.models import Email
from tests.support.mail import connection, deliver, message, send
from tests.support.processes import wait_until

pytestmark = pytest.mark.django_db(transaction=True)
on_sqlite = pytest.mark.skipif(database.vendor != "sqlite", reason="It is about SQLite's locks.")


class SoftTimeLimitExceeded(Exception):
    pass


def letters(count):
    return [message(to=[f"reader{number}@example.com"]) for number in range(count)]


def raise_once(monkeypatch, owner, name, error, when=lambda *args: True):
    usual = getattr(owner, name)

    def once(*args, **kwargs):
        if not when(*args):
            return usual(*args, **kwargs)
        monkeypatch.setattr(owner, name, usual)
        raise error

    monkeypatch.setattr(owner, name, once)


def test_relaying_denied_for_one_address_stops_no_other(smtp):
    smtp.fail("RCPT", "554 5.7.1 Relay access denied", matching="outside", times=9)
    messages = [message(to=["ann@outside.test"]), *letters(30)]
    assert EmailBackend(fail_silently=True).send_messages(messages) == len(smtp.received) == 30


def test_a_receivers_own_account_says_nothing_of_the_batchs(smtp, start_smtp):
    other = start_smtp(login=("shop", "right"))
    account = {"host": other.host, "port": other.port, "username": "shop", "password": "wrong"}

    def receiver(**kwargs):
        signals.email_sent.disconnect(receiver)
        EmailBackend(fail_silently=True, **account).send_messages([message("Copy")])

    signals.email_sent.connect(receiver)
    assert connection().send_messages(letters(30)) == len(smtp.received) == 30
    assert other.connections == 1


def test_a_batch_goes_where_no_thread_can_start(smtp, monkeypatch):
    start = threading.Thread.start

    def start_others(thread):
        if thread.name == "idemmail":
            raise RuntimeError("can't start new thread")
        start(thread)

    monkeypatch.setattr(threading.Thread, "start", start_others)
    assert connection().send_messages(letters(3)) == len(smtp.received) == 3


def test_an_alarm_at_the_point_of_no_return_is_raised_and_frees_the_key(smtp, monkeypatch):
    raise_once(monkeypatch, records, "point_of_no_return", TimeoutError("alarm"))
    with pytest.raises(TimeoutError, match="alarm"):
        send(key="k")
    assert (send(key="k").replayed, len(smtp.received)) == (False, 1)


def test_a_time_limit_reaches_the_task_from_a_commit_hook(smtp, monkeypatch):
    raise_once(monkeypatch, records, "point_of_no_return", SoftTimeLimitExceeded())
    with pytest.raises(SoftTimeLimitExceeded), transaction.atomic():
        send(key="k")
    deliver()
    assert len(smtp.received) == 1


def test_a_pause_that_was_not_written_never_undoes_the_result(smtp, monkeypatch, travel):
    smtp.fail("DOT", "451 4.3.0 try again")
    smtp.lose_reply()

    def is_result(db, work):
        return getattr(work, "__name__", "") == "write_all"

    raise_once(monkeypatch, Database, "run", OperationalError("locked"), is_result)
    with pytest.raises(DeliveryUnknown):
        send(key="k")
    backlog.flush()
    travel(3600)
    deliver()
    assert (Email.objects.get().status, len(smtp.received)) == ("unknown", 1)


@on_sqlite
def test_an_interrupted_send_leaves_no_key_in_memory(smtp, monkeypatch):
    raise_once(monkeypatch, SecondConnection, "read_even_if_stale", SoftTimeLimitExceeded())
    with pytest.raises(SoftTimeLimitExceeded), transaction.atomic():
        send()
    assert send().status == "sent"


@on_sqlite
def test_mail_is_recorded_beside_the_callers_open_cursor(smtp):
    Group.objects.bulk_create(Group(name=number) for number in range(300))
    for group in Group.objects.iterator(chunk_size=1):
        with transaction.atomic():
            group.save()
            send()
        assert Email.objects.count() == 1
        break


@on_sqlite
def test_a_look_for_keys_does_not_fail_the_callers_next_write(smtp):
    options = {"isolation_level": None, "check_same_thread": False}
    with closing(sqlite3.connect(database.settings_dict["NAME"], **options)) as other:

        def write_too():
            other.execute("BEGIN IMMEDIATE")
            time.sleep(0.3)
            other.execute("ROLLBACK")

        other.execute("BEGIN EXCLUSIVE")
        threading.Timer(0.4, other.execute, ["COMMIT"]).start()
        with transaction.atomic():
            send()
            (writer := threading.Thread(target=write_too)).start()
            time.sleep(0.1)
            Group.objects.create(name="Ours")
        writer.join()
    assert (Group.objects.count(), len(smtp.received)) == (1, 1)


@on_sqlite
def test_mail_that_waits_for_the_commit_outlives_a_hook_that_raises(smtp):
    options = {"isolation_level": None, "check_same_thread": False}
    with closing(sqlite3.connect(database.settings_dict["NAME"], **options)) as other:
        other.execute("BEGIN IMMEDIATE")

        def view():
            with transaction.atomic():
                Group.objects.count()  # After a read, SQLite does not wait for the lock.
                transaction.on_commit(lambda: 1 / 0)
                send(key="k")
                other.execute("ROLLBACK")

        with pytest.raises(ZeroDivisionError):
            view()
    deliver()
    assert smtp.subjects == ["Receipt"]


@on_sqlite
@pytest.mark.parametrize(("lock", "long_waits"), [("IMMEDIATE", 1), ("EXCLUSIVE", 2)])
def test_a_batch_does_not_wait_again_and_again_for_a_lock(smtp, configure, lock, long_waits):
    configure(CONNECTIONS=1)
    waits = []

    def note_long_waits(execute, *statement):
        try:
            return execute(*statement)
        except OperationalError:
            waits.append(database.connection.execute("PRAGMA busy_timeout").fetchone()[0])
            raise

    database.cursor().execute("PRAGMA busy_timeout = 200")
    with closing(database), closing(sqlite3.connect(database.settings_dict["NAME"])) as other:
        other.execute(f"BEGIN {lock}")
        with database.execute_wrapper(note_long_waits):
            assert connection().send_messages(letters(5)) == len(smtp.received) == 5
    assert waits.count(200) == long_waits
    wait_until(lambda: Email.objects.count() == 5, timeout=15)
