"""Time for each email, and peak memory, at ten times the size."""

from functools import partial
from statistics import median

from benchmarks.harness.contestants import OURS, OURS_QUEUED, send_messages
from benchmarks.harness.messages import fresh_numbers, receipt
from benchmarks.harness.processes import measure_alone
from benchmarks.harness.report import Comparison, megabytes
from benchmarks.harness.sink import Sink

# "No more" and "flat", within the noise between two runs.
SAME = 1.1


def run(quick):
    scale = 10 if quick else 1
    with Sink() as sink:
        _compare("Draining the queue", partial(_drain, sink), 10_000 // scale, memory_limit=SAME)
        # The caller's own list of messages grows with the batch.
        _compare("One batch", partial(_batch, sink), 2000 // scale, memory_limit=10)


def _compare(title, one_round, small, *, memory_limit):
    large = small * 10
    before, (seconds, peak), after = one_round(small), one_round(large), one_round(small)
    small_seconds, small_peak = map(median, zip(before, after, strict=True))
    table, beside = Comparison(f"{title}: {large:,} emails, 0 ms"), f"ours with {small:,}"
    table.costs("Time for each", seconds / large, beside, small_seconds / small, at_most=SAME)
    table.costs("Peak memory", peak, beside, small_peak, at_most=memory_limit, unit=megabytes)


def _drain(sink, count):
    with OURS_QUEUED.sending_to(sink.options), sink.expecting(count):
        for _ in range(count // 1000):
            send_messages([receipt() for _ in range(1000)])
        return measure_alone(partial(_deliver, sink.options))


def _deliver(options):
    with OURS_QUEUED.sending_to(options):
        OURS_QUEUED.drain()


def _batch(sink, count):
    with sink.expecting(count):
        return measure_alone(partial(_send, sink.options, fresh_numbers(count)))


def _send(options, numbers):
    with OURS.sending_to(options):
        send_messages([receipt(number) for number in numbers])
