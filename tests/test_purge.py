import io
import threading
import tracemalloc
from datetime import UTC, datetime

import pytest
from django.core.management import CommandError, call_command
from django.db import connection, transaction
from django.test import override_settings

from django_idemmail import clock, purge
from django_idemmail.api.view_key import ViewKey
from django_idemmail.clock import DAY, HOUR
from django_idemmail.database import Database
from django_idemmail.delivery.claims import Claim
from django_idemmail.keys.derive import Key
from django_idemmail.models import Email, Event, FurtherRecipient, IdempotencyKey, Status
from tests.support.factories import EmailFactory, KeyFactory
from tests.support.mail import deliver, send
from tests.support.processes import output

pytestmark = pytest.mark.django_db


class Terminal(io.StringIO):
    def isatty(self):
        return True


def run(*arguments, stdout=None):
    stdout, stderr = stdout or io.StringIO(), io.StringIO()
    call_command("purge_idempotency_keys", *arguments, stdout=stdout, stderr=stderr)
    return stdout.getvalue(), stderr.getvalue()


def days_ago(days):
    return clock.after(-days * DAY)


def old_email(**fields):
    return EmailFactory(**{"created_at": days_ago(31), "finished_at": days_ago(31), **fields})


def old_emails(count, **fields):
    then = days_ago(31)  # One instant for all, which no batch may take as a whole.
    Email.objects.bulk_create(
        Email(status=Status.SENT, created_at=then, finished_at=then, **fields) for _ in range(count)
    )


def left(model=Email):
    return set(model.objects.all())


@pytest.mark.parametrize("use_tz", [True, False])
def test_an_emails_key_content_and_history_go_in_turn(smtp, configure, override, travel, use_tz):
    override(USE_TZ=use_tz, TIME_ZONE="Pacific/Auckland")
    configure(KEEP_CONTENT=2 * DAY)
    send(key="order-1")

    def stored_after(seconds):
        travel(seconds)
        run("--batch-size=1")
        return len(left(IdempotencyKey)), Email.objects.exclude(content=None).count(), len(left())

    assert stored_after(DAY - 60) == (1, 1, 1)
    assert send(key="order-1").replayed
    assert stored_after(120) == (0, 1, 1)
    assert stored_after(DAY) == (0, 0, 1)
    assert stored_after(28 * DAY - 120) == (0, 0, 1)
    assert stored_after(120) == (0, 0, 0)


def test_a_live_lock_stays_and_a_lapsed_one_goes(travel):
    db = Database()
    ViewKey(db, Key.explicit("lapsed", None)).claim()
    travel(HOUR)
    (live := ViewKey(db, Key.explicit("live", None))).claim()
    run()
    assert [key.label for key in left(IdempotencyKey)] == ["live"]
    live.complete("", b"{}")
    assert IdempotencyKey.objects.get().response == b"{}"


def test_queued_mail_outwaits_the_purge(smtp, configure, travel):
    configure(DELIVERY="worker")
    send(key="order-1")
    travel(40 * DAY)
    assert "1 email is overdue" in run()[1]
    assert send(key="order-1").replayed
    deliver()
    assert smtp.subjects == ["Receipt"]


@pytest.mark.parametrize("status", ["queued", "scheduled", "sending", "sent", "held"])
def test_mail_on_its_way_is_untouched_whatever_its_dates_say(status):
    due_at = None if status == "held" else clock.now()
    old_email(status=status, due_at=due_at, content=b"body", content_expires_at=days_ago(1))
    run()
    assert bytes(Email.objects.get().content) == b"body"


def test_history_counts_from_when_an_email_finished():
    kept = {old_email(finished_at=days_ago(29)), old_email(finished_at=None), EmailFactory()}
    for status in (Status.SENT, Status.FAILED, Status.CANCELED):
        old_email(status=status)
    assert "Old emails: 3 removed" in run()[0]
    assert left() == kept


def test_keep_history_sets_the_age(configure):
    configure(KEEP_HISTORY=2 * DAY)
    EmailFactory(created_at=days_ago(3))
    recent = EmailFactory(created_at=days_ago(1))
    run()
    assert left() == {recent}


def test_an_email_stays_as_long_as_one_of_its_keys():
    keys = {KeyFactory(email=old_email()), KeyFactory(email=old_email(), expires_at=None)}
    kept = left()
    for email in (*kept, old_email()):
        KeyFactory(email=email, expires_at=days_ago(1))
    run()
    assert (left(), left(IdempotencyKey)) == (kept, keys)


def test_unknown_mail_stays_and_is_pointed_out_even_when_quiet():
    unknown = old_email(status=Status.UNKNOWN)
    printed, warned = run("--verbosity=0")
    assert left() == {unknown}
    assert printed == ""
    assert "1 email may or may not have been sent" in warned


def test_events_and_recipients_go_with_their_email():
    recent = EmailFactory()
    for email in (old_email(), recent):
        Event.objects.create(email=email, kind=Event.Kind.DEFERRED)
        FurtherRecipient.objects.create(email=email, address="bob@example.com")
    run()
    assert [row.email for row in (*left(Event), *left(FurtherRecipient))] == [recent, recent]


@pytest.mark.parametrize("batch_size", [1, 100])
def test_a_forward_outlives_its_original_with_no_broken_link(batch_size):
    forward = EmailFactory(original=old_email(original=old_email()))
    its_forward = EmailFactory(original=forward)
    run(f"--batch-size={batch_size}")
    assert {email: email.original for email in left()} == {forward: None, its_forward: forward}


def test_a_row_behind_the_last_batch_is_not_passed_over():
    old_email()
    batches = purge.cleanups(batch_size=1)[-1].batches()
    assert next(batches) == 1
    old_email(created_at=days_ago(40))
    assert list(batches) == [1]
    assert not left()


def test_the_hour_that_the_clocks_repeat_is_not_passed_over(override):
    for minute in (10, 20, 30):  # Prague's first 02:10, 02:20 and 02:30 of that night.
        old_email(created_at=datetime(2020, 10, 25, 0, minute, tzinfo=UTC))
    override(USE_TZ=False, TIME_ZONE="Europe/Prague")
    assert list(purge.cleanups(batch_size=1)[-1].batches()) == [1, 1, 1]


def test_a_batch_resumes_at_the_right_time_after_a_purge_in_another_zone():
    """A driver's cursor keeps the zone that it first read times in, so none may be reused."""
    old_email()
    with override_settings(USE_TZ=False, TIME_ZONE="Pacific/Auckland"):
        run("--batch-size=1")
    _first, second = old_email(), old_email()
    batches = purge.cleanups(batch_size=1)[-1].batches()
    assert next(batches) == 1
    behind = old_email(created_at=days_ago(40))
    assert next(batches) == 1
    assert left() == {behind}, f"{second} was left to the look from the start."


def test_a_dry_run_counts_what_a_real_run_removes():
    KeyFactory(email=old_email(), expires_at=days_ago(1))
    old_email()
    EmailFactory.create_batch(3, content=b"body", content_expires_at=days_ago(1))
    before = list(Email.objects.order_by("pk").values()), left(IdempotencyKey)
    report = "Expired keys: 1 {0}\nExpired content: 3 {0}\nOld emails: 2 {0}\n"
    assert run("--dry-run") == (report.format("would be removed"), "")
    assert (list(Email.objects.order_by("pk").values()), left(IdempotencyKey)) == before
    assert run() == (report.format("removed"), "")
    assert run()[0].count(": 0 removed") == 3


def test_batches_are_short_and_pass_over_rows_that_stay():
    kept = {old_email(status=Status.UNKNOWN, created_at=days_ago(40)) for _ in range(11)}
    old_emails(25)
    assert list(purge.cleanups(batch_size=10)[-1].batches()) == [10, 10, 5]
    assert left() == kept


def test_memory_grows_neither_with_the_rows_nor_with_their_content():
    def peak(count, **fields):
        old_emails(count, **fields)
        tracemalloc.start()
        try:
            run("--batch-size=100")
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    small = peak(200)
    assert peak(2000, content=b"x" * 5000) < small + 300_000
    assert not left()


def test_a_terminal_shows_progress():
    old_emails(4)
    printed = run("--batch-size=2", stdout=Terminal())[0]
    assert "Old emails: 2 of 4 (50%)\rOld emails: 4 of 4 (100%)\r" in printed
    assert printed.endswith("\rOld emails: 4 removed\n")


@pytest.mark.parametrize("size", ["0", "-1", "many", "1000000"])
def test_a_bad_batch_size_is_refused(size):
    email = old_email()
    with pytest.raises(CommandError, match="--batch-size"):
        run(f"--batch-size={size}")
    assert left() == {email}


def test_rows_in_use_are_skipped_not_waited_for(transactional_db, server_database):
    resent = old_email(status=Status.FAILED, content=b"body", content_expires_at=days_ago(1))
    Event.objects.create(email=resent, kind=Event.Kind.REJECTED)
    key = KeyFactory(email=resent, expires_at=days_ago(1))
    old_email()
    purging = threading.Thread(target=lambda: (run(), connection.close()))
    with transaction.atomic():
        Email.objects.filter(pk=resent.pk).update(status=Status.QUEUED, due_at=clock.now())
        IdempotencyKey.objects.filter(pk=key.pk).update(expires_at=None)
        purging.start()
        purging.join(30)
        assert not purging.is_alive()
    assert (left(), left(IdempotencyKey), resent.events.count()) == ({resent}, {key}, 1)
    assert bytes(Email.objects.get().content) == b"body"


def test_two_purges_beside_sends_that_reuse_the_expired_keys(smtp, processes):
    names = [f"order-{number}" for number in range(60)]
    old_emails(300)
    IdempotencyKey.objects.bulk_create(
        Claim([], email, columns={"expires_at": days_ago(30)}).row_for(Key.explicit(name, None))
        for name, email in zip(names, left(), strict=False)
    )
    code = """
        from django.core.management import call_command
        print("ready", flush=True), input()
        call_command("purge_idempotency_keys", batch_size=2, skip_checks=True)
    """
    purges = [processes.script(code) for _ in range(2)]
    assert [process.stdout.readline() for process in purges] == ["ready\n"] * 2
    for process in purges:
        print(file=process.stdin, flush=True)
    assert not any(send(name, key=name).replayed for name in reversed(names))
    assert sum(int(output(process).split()[-2]) for process in purges) == 300
    assert all(send(name, key=name).replayed for name in names)
    assert sorted(smtp.subjects) == sorted(email.subject for email in left()) == sorted(names)
