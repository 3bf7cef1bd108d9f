"""A single email that is queued behind a newsletter, while a worker sends."""

import time
from functools import partial
from statistics import median

from django.db import connection

from benchmarks.harness.contestants import OURS_QUEUED, send_messages
from benchmarks.harness.messages import receipt
from benchmarks.harness.processes import measuring
from benchmarks.harness.report import Table, duration
from benchmarks.harness.sink import Sink
from django_idemmail.models import Email, Status


def run(quick):
    count = 10_000 if quick else 100_000
    waiting = Email.objects.filter(status=Status.QUEUED)
    with Sink(0.01) as sink, OURS_QUEUED.sending_to(sink.options):
        for _ in range(count // 1000):
            send_messages([receipt() for _ in range(1000)])
        with measuring(partial(_deliver, sink.options)) as worker:
            while not sink.take().copies:
                time.sleep(0.05)
            passed, waits = zip(*(_single(sink) for _ in range(20)), strict=True)
            left = waiting.count()
            waiting.update(status=Status.CANCELED, due_at=None, token=None)
            worker.result()
    title = f"20 single emails, each behind at least {left:,} on {connection.display_name}, 10 ms"
    table = Table(title, "", "Median", "Worst")
    table.row("Emails that arrived before it", median(passed), max(passed))
    table.row("Time to arrive", duration(median(waits)), duration(max(waits)))


def _deliver(options):
    with OURS_QUEUED.sending_to(options):
        OURS_QUEUED.drain()


def _single(sink):
    time.sleep(0.137)  # Out of step with the worker's rounds.
    (message := receipt()).send()
    sink.take()
    started, arrivals = time.perf_counter(), []
    while message.to[0] not in arrivals:
        time.sleep(0.005)
        arrivals += sink.take().copies
    return arrivals.index(message.to[0]), time.perf_counter() - started
