"""A million old emails and their keys: sending beside them, and clearing them away."""

import io
import time
from functools import partial

from django.core.management import call_command
from django.db import connection
from django.test import override_settings

from benchmarks.harness import history
from benchmarks.harness.contestants import OURS, POST_OFFICE_NOW
from benchmarks.harness.messages import keyed_receipt
from benchmarks.harness.processes import measuring
from benchmarks.harness.report import Comparison, megabytes
from benchmarks.harness.rounds import one_at_a_time, race
from benchmarks.harness.sink import Sink
from django_idemmail import clock
from django_idemmail.models import Email, IdempotencyKey, Status


def run(quick):
    from post_office.models import Email as TheirEmail

    count = 50_000 if quick else 1_000_000
    with Sink() as sink:
        send = partial(race, one_at_a_time, [OURS, POST_OFFICE_NOW], 7, sink=sink, count=40)
        clear = partial(_beside_sends, sink)

        history.fill_ours(count // 10, days_ago=31)
        _, small_peak, _ = clear(OURS, _purge)
        few = send(build=keyed_receipt)
        history.fill_ours(count, days_ago=31, all_keys=True)
        history.fill_post_office(count, days_ago=31)
        # The last day's mail stays, and so do its keys.
        history.fill_ours(count // 30, days=1)
        history.fill_post_office(count // 30, days=1)
        many = send(build=keyed_receipt)

        table = Comparison(f"One send at 0 ms, with {count:,} emails and keys stored")
        table.faster("Named key", many[0], POST_OFFICE_NOW.name, many[1], at_least=2)
        table.costs("Named key", many[0], "ours with few stored", few[0])

        started = clock.now()
        keys, _, _ = clear(OURS, partial(_purge, KEEP_HISTORY=365 * clock.DAY))
        if connection.vendor == "postgresql":  # Keys go 29 days before their emails do.
            connection.cursor().execute(f"VACUUM ANALYZE {IdempotencyKey._meta.db_table}")
        emails, peak, slowest = clear(OURS, _purge)
        theirs, their_peak, their_slowest = clear(POST_OFFICE_NOW, _clean_up_post_office)

    long_ago = clock.after(-30 * clock.DAY)
    leftovers = [
        IdempotencyKey.objects.filter(expires_at__lte=started),
        Email.objects.filter(created_at__lt=long_ago).exclude(status=Status.UNKNOWN),
        TheirEmail.objects.filter(created__lt=long_ago),
    ]
    if any(leftovers) or min(Email.objects.count(), TheirEmail.objects.count()) < count // 30:
        raise AssertionError("A clean-up removed too little or too much.")

    table, peer = Comparison(f"Clearing {count:,} emails while sends go on"), "post-office"
    table.faster("History", emails, peer, theirs, at_least=10)
    table.faster("History, and as many keys", emails + keys, peer, theirs)
    table.costs("Slowest send meanwhile", slowest, peer, their_slowest)
    table.costs("Peak memory", peak, peer, their_peak, unit=megabytes)
    table.costs("Peak memory", peak, "ours with a tenth", small_peak, at_most=1.1, unit=megabytes)


def _purge(**options):
    with override_settings(IDEMMAIL=options):
        call_command("purge_idempotency_keys", verbosity=0, stderr=io.StringIO())


def _clean_up_post_office():
    call_command("cleanup_mail", days=30, stdout=io.StringIO())


def _beside_sends(sink, contestant, work):
    """The seconds and peak memory of `work`, and the slowest of about 20 sends a second."""
    times = []
    with measuring(work) as future:
        while not times or not future.done():
            with contestant.sending_to(sink.options), sink.expecting(1):
                started = time.perf_counter()
                keyed_receipt().send()
                times.append(time.perf_counter() - started)
            time.sleep(0.05)
    return *future.result(), max(times)
