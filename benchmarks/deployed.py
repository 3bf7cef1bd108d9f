"""One send in a request: the mail server 10 ms away, the database 1 ms, `CONN_MAX_AGE = 0`."""

import time
from contextlib import nullcontext

from django.core.signals import request_finished, request_started
from django.db import connection, transaction

from benchmarks.harness.contestants import DJANGO, OURS, ours
from benchmarks.harness.delay import database_away
from benchmarks.harness.messages import keyed_receipt, receipt
from benchmarks.harness.report import Comparison
from benchmarks.harness.rounds import race
from benchmarks.harness.sink import Sink
from django_idemmail.transports.smtp import pool

DATABASES = ["postgresql", "mariadb"]

_NAMED = {"build": keyed_receipt, "atomic": True}
_CASES = [
    ("Warm", OURS, {}, 2.3),
    ("Warm, in a request that uses no database", OURS, {"queries": False}, 2.3),
    ("Warm, a guessed key in `atomic()`", OURS, {"atomic": True}, 2.3),
    ("Warm, a named key in `atomic()`", OURS, _NAMED, 1.9),
    ("Cold", OURS, {"cold": True}, 1.4),
    ("Cold, a named key in `atomic()`", OURS, {"cold": True, **_NAMED}, 1.25),
    ('Cold, `"background"`, until the response', ours(DELIVERY="background"), {"cold": True}, 5),
]


def run(quick):
    table = Comparison("One send in a request; SMTP 10 ms away, the database 1 ms")
    with Sink(0.01) as sink, database_away(0.001):
        for case, contestant, options, target in _CASES:
            times = race(_requests, [contestant, DJANGO], 3 if quick else 7, sink=sink, **options)
            table.faster(case, times[0], DJANGO.name, times[1], at_least=target)


def _requests(contestant, *, sink, count=6, **options):
    with contestant.sending_to(sink.options), sink.expecting(count + 1):
        _, *times = (_request(**options) for _ in range(count + 1))
    return sum(times) / count


def _request(*, build=receipt, atomic=False, cold=False, queries=True):
    """Seconds in `send()`, and in the end of its transaction. The view has made a query first."""
    message = build()
    if cold:
        pool.close_all()
    request_started.send(None)
    with transaction.atomic() if atomic else nullcontext():
        if queries:
            connection.cursor().execute("SELECT 1")
        started = time.perf_counter()
        message.send()
    seconds = time.perf_counter() - started
    request_finished.send(None)
    return seconds
