"""Ten million keys that never expire: sending and purging beside them."""

import io
from functools import partial

from django.core.management import call_command

from benchmarks.harness import history
from benchmarks.harness.contestants import OURS
from benchmarks.harness.measure import timed
from benchmarks.harness.messages import keyed_receipt
from benchmarks.harness.report import Comparison
from benchmarks.harness.rounds import one_at_a_time, race
from benchmarks.harness.sink import Sink
from django_idemmail.models import IdempotencyKey

_PURGED = 20_000


def run(quick):
    count = 200_000 if quick else 10_000_000
    with Sink() as sink:
        few = _send_and_purge(sink)
        history.fill_lasting_keys(count)
        many = _send_and_purge(sink)
    if IdempotencyKey.objects.filter(outcome="sent").count() != count:
        raise AssertionError("The purge removed a key that never expires.")
    table = Comparison(f"Beside {count:,} keys that never expire")
    cases = ("One send at 0 ms", f"Purging {_PURGED:,} emails and their keys")
    for case, ours, without in zip(cases, many, few, strict=True):
        table.costs(case, ours, "ours without them", without)


def _send_and_purge(sink):
    [send] = race(one_at_a_time, [OURS], 9, sink=sink, count=100, build=keyed_receipt)
    history.fill_ours(_PURGED, days_ago=31, all_keys=True)
    purge = partial(call_command, "purge_idempotency_keys", verbosity=0, stderr=io.StringIO())
    return send, timed(purge)
