"""The caller's database session is left as it was found."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from django.contrib.auth.models import Group
from django.db import connection, transaction

from tests.host.support import assert_history, only, sql
from tests.support.mail import send
from tests.support.transactions import autocommit_off

pytestmark = pytest.mark.django_db(transaction=True)

_STATE = {
    "sqlite": [
        f"PRAGMA {name}" for name in ("busy_timeout", "foreign_keys", "journal_mode", "synchronous")
    ],
    "postgresql": [
        "SELECT name, setting FROM pg_settings WHERE source = 'session'",
        "SELECT name FROM pg_prepared_statements",
        "SELECT objid FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()",
    ],
    "mysql": [
        "SELECT variable_name, session_value FROM information_schema.system_variables "
        "WHERE variable_scope = 'SESSION' AND session_value <> global_value ORDER BY 1",
        "SELECT variable_name FROM information_schema.user_variables",
    ],
}


def session():
    state = [sql(statement) for statement in _STATE[connection.vendor]]
    driver = connection.connection
    return {
        "server": state,
        "driver": [driver, getattr(driver, "prepare_threshold", None)],
        "cursors": getattr(driver, "cursor_factory", None),
        "autocommit": connection.get_autocommit(),
        "wrappers": list(connection.execute_wrappers),
        "patches": [n for n in vars(connection) if callable(getattr(type(connection), n, None))],
    }


def send_in_each_way(number):
    send(f"Guessed {number}")
    send(f"Named {number}", key=f"order-{number}")
    send(f"Named {number}", key=f"order-{number}")


def test_sends_change_nothing_about_the_session(smtp):
    connection.close()
    before = session()
    for number in range(6):
        send_in_each_way(number)
    assert session() == before
    with transaction.atomic():
        inside = session()
        send_in_each_way(6)
        assert session() == inside
    assert session() == before
    assert_history(sent=14)


def test_a_send_closes_the_connection_that_it_opened(smtp):
    connection.close()
    send()
    assert connection.connection is None
    assert_history(sent=1)


def test_with_autocommit_off_a_send_commits_nothing_of_the_callers(smtp):
    with autocommit_off():
        Group.objects.create(name="Undone")
        send()
    assert (Group.objects.count(), smtp.subjects) == (0, ["Receipt"])
    assert_history(sent=1)


def test_with_autocommit_off_a_send_begins_no_transaction(smtp):
    with autocommit_off():
        send()
        assert send().replayed
        if connection.vendor == "postgresql":
            assert connection.connection.info.transaction_status.name == "IDLE"
        with ThreadPoolExecutor(1) as other:
            other.submit(lambda: (assert_history(sent=1), connection.close())).result()


@only("postgresql", "mysql")
def test_the_projects_prepared_statement_outlives_sends_and_a_rollback(smtp):
    body = "AS SELECT 42" if connection.vendor == "postgresql" else "FROM 'SELECT 42'"
    sql(f"PREPARE answer {body}")
    try:
        for number in range(6):
            send_in_each_way(number)
        with transaction.atomic():
            send(key="undone")
            transaction.set_rollback(True)
        assert sql("EXECUTE answer") == [(42,)]
    finally:
        connection.close()
