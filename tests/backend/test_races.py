import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from django.db import connections

from django_idemmail.exceptions import DeliveryFailed, DeliveryUnknown, IdempotencyInProgress
from django_idemmail.models import Email, IdempotencyKey
from tests.support.mail import connection, deliver, message, send
from tests.support.processes import output, wait_until

pytestmark = pytest.mark.django_db(transaction=True)

DIGEST = """
    from django_idemmail import idempotency_scope
    with idempotency_scope(digest="monday"):
        for n in range(50):
            send(f"Digest {n}.")
"""


@contextmanager
def stalled_send(smtp, reply=None, **fields):
    """A send in another thread, whose final reply waits for the event or the block's end."""
    reached, answer = threading.Event(), threading.Event()
    smtp.fail("DOT", reply, before=lambda: (reached.set(), answer.wait(60)))

    def run():
        try:
            return send(**fields)
        finally:
            connections.close_all()

    with ThreadPoolExecutor(1) as thread:
        future = thread.submit(run)
        assert reached.wait(60)
        try:
            yield future, answer
        finally:
            answer.set()


@pytest.mark.parametrize("key", ["f'order-{n}'", "None"])
def test_eight_processes_send_each_message_once(smtp, processes, key):
    code = f"print(sum(not send(f'Order {{n}}', key={key}).replayed for n in range(15)))"
    assert sum(map(int, processes.race(code, 8))) == 15
    assert sorted(smtp.subjects) == sorted(f"Order {n}" for n in range(15))
    assert {email.repeats for email in Email.objects.all()} == {7}


def test_two_requests_confirm_one_order_together(smtp, processes):
    code = """
        from django.db import transaction
        for n in range(15):
            with transaction.atomic():
                send(f"Order {n}", key=f"order-{n}")
    """
    processes.race(code, 2)
    assert len(smtp.received) == Email.objects.count() == 15


def test_a_digest_that_is_killed_sends_only_the_rest(smtp, processes):
    job = processes.script(DIGEST)
    smtp.fail("DOT", matching="Digest 19.", before=lambda: (job.kill(), job.wait()))
    job.wait(60)
    assert len(smtp.received) == 20
    # The lock of the email in flight lapses.
    Email.objects.filter(status="sending").update(due_at=Email.objects.first().created_at)
    output(processes.script(DIGEST))
    assert smtp.subjects == [f"Digest {n}." for n in range(50)]
    assert [email.subject for email in Email.objects.exclude(status="sent")] == ["Digest 19."]
    assert Email.objects.get(subject="Digest 19.").status == "unknown"


def test_a_crash_leaves_at_most_one_unknown_for_each_connection(smtp, processes, travel):
    job = processes.script("connection().send_messages([message(f'N{n}.') for n in range(200)])")
    smtp.fail("DOT", matching="N40.", before=job.kill)
    job.wait(60)
    travel(3600)
    deliver()
    assert 1 <= Email.objects.filter(status="unknown").count() <= 5
    assert set(smtp.subjects) <= set(Email.objects.values_list("subject", flat=True))


def test_a_repeat_waits_for_the_first_and_replays(smtp):
    with stalled_send(smtp, key="k") as (first, answer):
        threading.Timer(0.2, answer.set).start()
        repeat = send(key="k")
    assert (repeat.id, repeat.status, repeat.replayed) == (first.result().id, "sent", True)


def test_a_repeat_takes_over_when_the_first_fails(smtp):
    with stalled_send(smtp, "554 no", key="k") as (first, answer):
        threading.Timer(0.2, answer.set).start()
        assert not send(key="k").replayed
    assert isinstance(first.exception(), DeliveryFailed)
    assert len(smtp.received) == 1


def test_the_wait_is_bounded_and_delays_no_other_key(smtp, configure):
    with stalled_send(smtp, key="slow"):
        configure(TIMEOUT=1)
        slow, other = message(key="slow"), message("Other", key="other")
        with pytest.raises(IdempotencyInProgress, match="'slow'"):
            connection().send_messages([slow, other])
        assert other.idemmail_status.status == "sent"


def test_a_guessed_repeat_reports_no_success_while_its_original_may_fail(smtp, configure):
    with stalled_send(smtp, "554 no"):
        configure(TIMEOUT=0.1)
        with pytest.raises(DeliveryUnknown, match="being sent right now"):
            message().send()
    assert not smtp.received


@pytest.mark.parametrize(("reply", "status", "keys"), [(None, "sent", 1), ("554 no", "failed", 0)])
def test_a_late_result_settles_an_unknown(smtp, travel, reply, status, keys):
    with stalled_send(smtp, reply, key="k"):
        travel(3600)
        assert send(key="k").status == "unknown"
    assert Email.objects.get().status == status
    assert IdempotencyKey.objects.count() == keys


@pytest.mark.parametrize(("later", "replayed"), [(30 * 60, True), (24 * 3600, False)])
def test_a_lapse_that_nobody_noticed_does_not_cost_the_next_days_report(
    smtp, processes, travel, later, replayed
):
    job = processes.script("send('Daily report')")
    smtp.fail("DOT", before=lambda: (job.kill(), job.wait()))
    job.wait(60)
    travel(later)
    assert send("Daily report").replayed is replayed
    assert Email.objects.filter(status="unknown").count() == 1


def test_a_lapsed_owner_cannot_free_its_successors_key(smtp, travel):
    with stalled_send(smtp, "554 no", key="k"):
        travel(3600)
        deliver()
        travel(25 * 3600)
        successor = send(key="k")
    wait_until(Email.objects.filter(status="failed").exists)
    assert IdempotencyKey.objects.get().email_id == successor.id
    assert send(key="k").replayed
