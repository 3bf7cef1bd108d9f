"""A thousand messages at once, and what it costs to put one in the queue."""

from functools import partial

from benchmarks.harness.contestants import (
    MAILER,
    OURS,
    OURS_QUEUED,
    POST_OFFICE,
    POST_OFFICE_TUNED,
    ours,
)
from benchmarks.harness.messages import keyed_receipt, receipt
from benchmarks.harness.report import Comparison
from benchmarks.harness.rounds import in_a_batch, one_at_a_time, race
from benchmarks.harness.sink import Sink


def run(quick):
    count, rounds = (200, 1) if quick else (1000, 3)
    twenty = [ours(CONNECTIONS=20), ours(CONNECTIONS=20, DELIVERY="worker"), POST_OFFICE_TUNED]
    table = Comparison(f"{count:,} messages, until the last has arrived")
    for case, latency, contestants, target in [
        ("10 ms, 5 connections", 0.01, [OURS, OURS_QUEUED, POST_OFFICE], 3.5),
        ("10 ms, 20 connections", 0.01, twenty, 1.4),
        ("0 ms, 5 connections", 0, [OURS, OURS_QUEUED, POST_OFFICE], None),
    ]:
        with Sink(latency) as sink:
            slow = [POST_OFFICE] if latency else []
            *own, theirs = race(in_a_batch, contestants, rounds, once=slow, sink=sink, count=count)
        for way, seconds in zip(["`send_messages()`", "through the queue"], own, strict=True):
            table.faster(f"{case}, {way}", seconds, contestants[-1].name, theirs, at_least=target)

    table = Comparison("Enqueueing one message")
    with Sink() as sink:
        for case, build in [("Guessed key", receipt), ("Named key", keyed_receipt)]:
            sends = partial(one_at_a_time, sink=sink, count=100, build=build)
            own, theirs = race(sends, [OURS_QUEUED, MAILER], rounds * 3)
            table.costs(case, own, MAILER.name, theirs, at_most=1.5)
