"""One `send_mail()` at a time, and replays."""

from functools import partial
from unittest import mock

from django.core.mail import EmailMultiAlternatives, send_mail
from django.db import connection

from benchmarks.harness.bare import recorded_sends
from benchmarks.harness.contestants import DJANGO, OURS, POST_OFFICE_NOW
from benchmarks.harness.measure import interleave, timed
from benchmarks.harness.messages import receipt
from benchmarks.harness.report import Comparison
from benchmarks.harness.rounds import one_at_a_time, race
from benchmarks.harness.sink import Sink, Tally
from django_idemmail.transports.smtp import pool


def run(quick):
    table = Comparison("One `send_mail()` at a time")
    rounds = 3 if quick else 9
    for latency, count, targets in [(10, 8, (2.8, None)), (0, 100, (None, 2))]:
        with Sink(latency / 1000) as sink:
            sends = partial(one_at_a_time, sink=sink, count=count, send=_send_mail)
            contestants = [OURS, DJANGO, POST_OFFICE_NOW]
            ours, *peers = race(sends, contestants, rounds)
            for peer, theirs, target in zip(contestants[1:], peers, targets, strict=True):
                table.faster(f"{latency} ms", ours, peer.name, theirs, at_least=target)
            [replay] = race(_replays, [OURS], rounds, sink=sink, count=100)
            table.faster(f"Replay, {latency} ms", replay, "our first send", ours)
    if connection.vendor == "postgresql":
        _bound(table, rounds)
    print("\nNo replay opened a connection or built MIME.")


def _bound(table, rounds):
    with Sink() as sink:
        entries = {
            "bare": partial(recorded_sends, OURS, sink=sink, count=100),
            "peer": partial(one_at_a_time, POST_OFFICE_NOW, sink=sink, count=100, send=_send_mail),
        }
        bare, theirs = interleave(entries, rounds).values()
    table.faster("0 ms, only the statements, MIME and SMTP", bare, POST_OFFICE_NOW.name, theirs)


def _send_mail(message):
    html = message.alternatives[0].content
    send_mail(message.subject, message.body, None, message.to, html_message=html)


def _replays(contestant, *, sink, count):
    message = receipt()
    with contestant.sending_to(sink.options):
        with sink.expecting(1):
            _send_mail(message)
        pool.close_all()
        with mock.patch.object(EmailMultiAlternatives, "message") as build_mime:
            seconds = timed(lambda: [_send_mail(message) for _ in range(count)])
    if build_mime.called or sink.take() != Tally():
        raise AssertionError("A replay built MIME or reached the server.")
    return seconds / count
