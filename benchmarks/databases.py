"""The main figures again on the other databases, each with its default durability."""

from benchmarks.harness.contestants import (
    DJANGO,
    MAILER,
    OURS,
    OURS_QUEUED,
    POST_OFFICE,
    POST_OFFICE_NOW,
)
from benchmarks.harness.report import Comparison
from benchmarks.harness.rounds import in_a_batch, one_at_a_time, race
from benchmarks.harness.sink import Sink

DATABASES = ["sqlite", "mariadb"]


def run(quick):
    table = Comparison("Beside the peers")
    with Sink() as near, Sink(0.01) as far:
        for case, one_round, sink, count, pair, rounds in [
            ("One send, 10 ms", one_at_a_time, far, 5, [OURS, DJANGO], 3),
            ("One send, 0 ms", one_at_a_time, near, 40, [OURS, POST_OFFICE_NOW], 5),
            ("Enqueueing", one_at_a_time, near, 40, [OURS_QUEUED, MAILER], 5),
            ("200 in a batch, 10 ms", in_a_batch, far, 200, [OURS, POST_OFFICE], 1),
            ("200 through the queue, 10 ms", in_a_batch, far, 200, [OURS_QUEUED, POST_OFFICE], 1),
        ]:
            own, theirs = race(one_round, pair, 1 if quick else rounds, sink=sink, count=count)
            table.faster(case, own, pair[1].name, theirs)
