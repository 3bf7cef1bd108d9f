"""A batch for the queue shares its commits, and yet each message is settled alone."""

import pytest
from django.db import connection as database
from django.test.utils import CaptureQueriesContext

from django_idemmail import idempotency_scope
from django_idemmail.exceptions import IdempotencyConflict
from django_idemmail.models import Email, FurtherRecipient
from tests.support.mail import connection, deliver, message, send

pytestmark = pytest.mark.django_db(transaction=True)


@pytest.fixture(autouse=True)
def _queued(smtp, configure):
    configure(DELIVERY="worker")


def test_a_large_batch_takes_few_statements_and_claims_every_key(smtp):
    def batch():
        return [message(f"No. {n}", cc=["bob@example.com"] * (n % 2)) for n in range(130)]

    first, again = batch(), batch()
    with CaptureQueriesContext(database) as queries:
        assert connection().send_messages(first) == 130
    assert len(queries) < 30
    assert connection().send_messages(again) == 130
    assert [one.idemmail_status.id for one in again] == [one.idemmail_status.id for one in first]
    assert FurtherRecipient.objects.count() == 65
    deliver()
    assert sorted(smtp.subjects) == sorted(one.subject for one in first)


def test_repeats_and_conflicts_do_not_stop_the_rest(smtp):
    send("Old", key="old")
    batch = [message(subject, key=key) for subject, key in ["Aa", "Aa", ("Other", "old"), "Bb"]]
    with pytest.raises(IdempotencyConflict):
        connection().send_messages(batch)
    assert [batch[n].idemmail_status.replayed for n in (0, 1, 3)] == [False, True, False]
    deliver()
    assert sorted(smtp.subjects) == ["A", "B", "Old"]


def test_a_conflict_in_a_scope_does_not_stop_the_rest():
    with idempotency_scope(order=1), pytest.raises(IdempotencyConflict):
        connection().send_messages([message("A"), message("A", "Other body"), message("B")])
    assert sorted(Email.objects.values_list("subject", flat=True)) == ["A", "B"]


def test_the_first_message_with_a_key_wins_whatever_its_form(smtp):
    attached = message(key="k", attachments=[("a.txt", "text", "text/plain")])
    connection().send_messages([message(key="k"), attached])
    assert attached.idemmail_status.replayed


def test_equal_batches_in_any_order_queue_each_email_once(processes):
    code = """
        import random
        batch = [message(f"No. {n}", key=f"k{n}") for n in random.sample(range(80), 80)]
        print(connection().send_messages(batch))
    """
    assert processes.race(code, 3) == ["80"] * 3
    assert Email.objects.count() == 80
