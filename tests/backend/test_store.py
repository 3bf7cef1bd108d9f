import os
import time
from datetime import UTC, datetime

import pytest
import time_machine
from django.db import OperationalError, connection

from django_idemmail.exceptions import IdempotencyUnavailable
from django_idemmail.models import Email
from tests.support.mail import deliver, message, send
from tests.support.processes import wait_until

pytestmark = pytest.mark.django_db
HOUR = 3600


def test_a_key_lives_24_hours_from_completion_with_no_purge(smtp, configure, travel):
    configure(DELIVERY="worker")
    send(key="k")
    travel(48 * HOUR)
    waiting = send(key="k")
    assert (waiting.status, waiting.replayed) == ("queued", True)
    deliver()
    travel(24 * HOUR - 30)
    assert send(key="k").replayed
    travel(31)
    assert not send(key="k").replayed
    assert Email.objects.count() == 2


@pytest.mark.parametrize("use_tz", [True, False])
@pytest.mark.parametrize(
    "start",
    [
        datetime(2027, 3, 27, 12, tzinfo=UTC),  # The clocks go forward that night.
        datetime(2027, 10, 30, 12, tzinfo=UTC),  # They go back.
        datetime(2027, 10, 30, 0, 59, 45, tzinfo=UTC),  # Expiry falls in the repeated hour.
    ],
    ids=str,
)
def test_expiry_counts_real_hours(smtp, override, transactional_db, use_tz, start):
    override(USE_TZ=use_tz, TIME_ZONE="Europe/Prague")
    assert os.environ["TZ"] == "Europe/Prague"
    replays = []
    for seconds in (0, 24 * HOUR - 30, 24 * HOUR + 30):
        with time_machine.travel(start.timestamp() + seconds):
            replays.append(send(key="k").replayed)
    assert replays == [False, True, False]


def test_the_key_survives_an_error_after_the_send(smtp):
    def webhook():
        send(key="order-1")
        raise RuntimeError("the handler fails after sending")

    for _ in range(2):
        with pytest.raises(RuntimeError):
            webhook()
    assert len(smtp.received) == 1


@pytest.mark.parametrize("delivery", ["inline", "worker"])
def test_with_the_store_down_named_keys_fail_closed_and_guessed_ones_open(
    smtp, configure, store_down, transactional_db, caplog, delivery
):
    configure(DELIVERY=delivery)
    with store_down():
        with pytest.raises(IdempotencyUnavailable, match="the database is down"):
            message(key="k").send()
        assert not smtp.connections
        status = send()
    assert (status.id, status.status) == (None, "sent")
    assert "no key and no history" in caplog.text
    assert len(smtp.received) == 1


def test_a_store_error_after_acceptance_never_raises(smtp, transactional_db, caplog):
    def fail_once_sent(execute, *args):
        if smtp.received:
            raise OperationalError("the database is down")
        return execute(*args)

    with connection.execute_wrapper(fail_once_sent):
        assert send(key="k").status == "sent"
    assert "waits for the database" in caplog.text
    wait_until(Email.objects.filter(status="sent").exists)
    assert send(key="k").replayed
    assert len(smtp.received) == 1


def test_a_dropped_database_connection_is_replaced(smtp, transactional_db, server_database):
    connection.ensure_connection()
    send(key="k")
    connection.connection.close()
    assert send(key="k").replayed
    raw = connection.connection
    smtp.fail("DOT", before=lambda: (time.sleep(0.05), raw.close()))
    assert Email.objects.get(pk=send(key="other").id).status == "sent"
