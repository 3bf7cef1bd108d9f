"""Rounds of sending, for `interleave()`. The sink's count checks each one."""

from functools import partial

from django.core.mail import EmailMessage

from benchmarks.harness.measure import interleave, timed
from benchmarks.harness.messages import receipt
from django_idemmail.transports.smtp import pool


def race(one_round, contestants, rounds, *, once=(), **options):
    """The medians of `one_round(contestant, **options)`, in the contestants' order."""
    entries = {number: partial(one_round, one, **options) for number, one in enumerate(contestants)}
    slow = [number for number, one in enumerate(contestants) if one in once]
    return list(interleave(entries, rounds, once=slow).values())


def one_at_a_time(contestant, *, sink, count, build=receipt, send=EmailMessage.send):
    """Seconds for each `send()` in a process that has sent before. A queue is drained untimed."""
    first, *messages = [build() for _ in range(count + 1)]
    with contestant.sending_to(sink.options), sink.expecting(count + 1):
        send(first)
        seconds = timed(lambda: [send(message) for message in messages])
        contestant.drain()
    return seconds / count


def in_a_batch(contestant, *, sink, count):
    """Seconds until the last of a batch has arrived. Nobody starts with an open connection."""
    messages = [receipt() for _ in range(count)]
    pool.close_all()
    with contestant.sending_to(sink.options), sink.expecting(count):
        return timed(lambda: (contestant.send_batch(messages), contestant.drain()))
