"""Seven faults, judged by what the SMTP server received.

Every email has a key, for those that can use one. A caller whose `send()` raises tries once more.
A killed process is run again, and in the end each queue is drained.
"""

import logging
import subprocess
import time
from collections import Counter
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial

from django.conf import settings
from django.db import transaction

from benchmarks.harness import contestants
from benchmarks.harness.messages import fresh_numbers, keyed_receipt
from benchmarks.harness.processes import context
from benchmarks.harness.report import Table
from benchmarks.harness.sink import Sink
from django_idemmail.models import Email, Status
from example_project.smtp_server import DROP

# Short, so that a killed process's locks lapse while the benchmark waits.
LOCK_TIMEOUT = 2
REDIS_SOCKET = settings.SCRATCH / "redis.sock"
MAILER_LOCK = settings.SCRATCH / "mailer.lock"


class Trial:
    """One fault for one contestant."""

    def __init__(self, sink, contestant, count):
        self.sink, self.contestant = sink, contestant
        self.numbers = fresh_numbers(count)
        self.addresses = [keyed_receipt(number).to[0] for number in self.numbers]
        self.middle = self.addresses[count // 2 - 1]
        self.notes = []

    def run(self, step, *, processes=1, before=lambda process: None):
        """Do `step` in processes that start at one instant. Return whether they lived."""
        gates, started = [], []
        for _ in range(processes):
            gate, theirs = context.Pipe()
            arguments = (theirs, step, self.contestant, self.sink.options, self.numbers)
            process = context.Process(target=_child, args=arguments)
            process.start()
            theirs.close()
            gate.recv()
            before(process)
            gates.append(gate)
            started.append(process)
        for gate in gates:
            gate.send("go")
        for process in started:
            process.join()
            if process.exitcode > 0:
                raise AssertionError(f"{self.contestant.name} crashed.")
        return all(process.exitcode == 0 for process in started)

    def verdict(self):
        if MAILER_LOCK.exists():  # The rerun has not cleared it.
            MAILER_LOCK.unlink()
            self.notes.append("stalls until its lock file is removed")
        if self.contestant.worker:
            self.run(_drain)
        copies, shown = self.sink.take().copies, _not_shown_as_sent()
        findings = Counter(duplicated=sum(max(copies[one] - 1, 0) for one in self.addresses))
        for address in self.addresses:
            if address in shown:
                fate = "arrived" if copies[address] else "not sent"
                findings[f"{fate}, shown as {shown[address]}"] += 1
            elif not copies[address]:
                findings["lost"] += 1
        found = [f"{count:,} {finding}" for finding, count in findings.items() if count]
        return "; ".join([*(found or ["ok"]), *self.notes])


def _child(gate, step, contestant, options, numbers):
    logging.disable()
    with contestant.sending_to(options):
        gate.send("ready")
        gate.recv()
        step(contestant, numbers)


def _send(contestant, numbers):
    for number in numbers:
        try:
            keyed_receipt(number).send()
        except Exception:
            with suppress(Exception):
                keyed_receipt(number).send()


def _send_and_roll_back(contestant, numbers):
    for number in numbers:
        for doomed in (True, False):
            with transaction.atomic():
                keyed_receipt(number).send()
                transaction.set_rollback(doomed)


def _drain(contestant, numbers):
    contestant.drain()
    contestant.drain()  # For what the first pass put off.


def _not_shown_as_sent():
    from mailer.models import Message
    from post_office import models

    # A retry that takes a dead caller's place has a row of its own.
    latest = dict(Email.objects.order_by("created_at").values_list("recipient", "status"))
    shown = {address: status for address, status in latest.items() if status != Status.SENT}
    for email in models.Email.objects.exclude(status=models.STATUS.sent):
        shown[email.to[0]] = email.get_status_display() or "pending"
    return shown | {message.to_addresses[0]: "queued" for message in Message.objects.all()}


def _triggered_twice(trial):
    trial.run(_send)
    trial.run(_send)


def _raced(trial):
    trial.run(_send, processes=8)


def _killed(trial, stage, **options):
    own = trial.contestant.settings.get("IDEMMAIL")
    if own is not None:
        trial.contestant = contestants.ours(**own, LOCK_TIMEOUT=LOCK_TIMEOUT)

    def arm(process):
        trial.sink.fail(stage, DROP, kill=process.pid, matching=trial.middle, **options)

    if trial.contestant.worker:
        trial.run(_send)
    step = _drain if trial.contestant.worker else _send
    if trial.run(step, before=arm):
        raise AssertionError(f"{trial.contestant.name} was not killed.")
    time.sleep(0 if own is None else LOCK_TIMEOUT)
    trial.run(step)


def _answered(trial, reply, **options):
    trial.sink.fail("DOT", reply, matching=trial.middle, **options)
    trial.run(_send)


def _rolled_back(trial):
    trial.run(_send_and_roll_back)


@contextmanager
def _redis():
    """The guard's cache, which its processes share."""
    command = ["redis-server", "--port", "0", "--unixsocket", REDIS_SOCKET, "--save", ""]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as server:
        try:
            backend = "django.core.cache.backends.redis.RedisCache"
            yield {"default": {"BACKEND": backend, "LOCATION": f"unix://{REDIS_SOCKET}"}}
        finally:
            server.terminate()


def run(quick):
    many, raced = (20, 20) if quick else (100, 200)
    faults = [
        ("10 emails triggered twice", 10, _triggered_twice),
        (f"8 processes send the same {raced}", raced, _raced),
        (
            f"Killed once the {many // 2}th of {many} is accepted",
            many,
            partial(_killed, stage="DOT", keep=True),
        ),
        (f"Killed before the {many // 2}th's DATA", many, partial(_killed, stage="RCPT")),
        (f"One 250 reply lost, of {many}", many, partial(_answered, reply=DROP, keep=True)),
        ("10 rolled back and retried", 10, _rolled_back),
        ("One 451, of 10", 10, partial(_answered, reply="451 Try again later")),
    ]
    with _redis() as caches, Sink() as sink:
        entrants = [
            contestants.OURS,
            contestants.OURS_QUEUED,
            contestants.DJANGO,
            replace(contestants.CACHE_GUARD, settings={"CACHES": caches}),
            contestants.POST_OFFICE_NOW,
            contestants.POST_OFFICE,
            contestants.MAILER,
        ]
        table = Table("Faults, counted at the server", "Fault", *(one.name for one in entrants))
        for title, count, inject in faults:
            verdicts = []
            for contestant in entrants:
                inject(trial := Trial(sink, contestant, count))
                verdicts.append(trial.verdict())
            table.row(title, *verdicts)
    print('\n"Lost" means that it did not arrive and that no record says so.')
