"""Mail and settings other than those that the targets name."""

import random
from functools import partial

from django.db import transaction

from benchmarks.harness.contestants import DJANGO, OURS, POST_OFFICE_NOW
from benchmarks.harness.messages import foreign_receipt, keyed_receipt, receipt
from benchmarks.harness.report import Comparison
from benchmarks.harness.rounds import one_at_a_time, race
from benchmarks.harness.sink import Sink

CONTESTANTS = [OURS, DJANGO, POST_OFFICE_NOW]


def _with_attachment(content):
    message = receipt()
    message.attach("catalogue.pdf", content, "application/pdf")
    return message


def _to_fifty():
    message = receipt()
    message.cc = [f"colleague{number}@example.com" for number in range(49)]
    return message


def _send_in_a_transaction(message):
    with transaction.atomic():
        message.send()


def run(quick):
    large = partial(_with_attachment, random.Random(0).randbytes(10_000_000))
    cases = [  # With the number of sends in a round at 0 ms.
        ("10 MB attachment", 1, {"build": large}),
        ("50 recipients", 10, {"build": _to_fifty}),
        ("Non-ASCII", 30, {"build": foreign_receipt}),
        ("TLS with AUTH", 10, {}),
        ("In `atomic()`, named key", 30, {"build": keyed_receipt, "send": _send_in_a_transaction}),
        ("In `atomic()`, guessed key", 30, {"send": _send_in_a_transaction}),
    ]
    for latency, rounds in [(0, 5), (10, 3)]:
        table = Comparison(f"One send at a time, {latency} ms")
        for case, count, options in cases:
            with Sink(latency / 1000, tls="TLS" in case) as sink:
                sends = partial(one_at_a_time, sink=sink, count=1 if latency else count, **options)
                own, *peers = race(sends, CONTESTANTS, 1 if quick else rounds)
            for peer, theirs in zip(CONTESTANTS[1:], peers, strict=True):
                table.faster(case, own, peer.name, theirs)
