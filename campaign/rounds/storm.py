"""Waves of racing callers and workers, killed at random, beside failing services."""

import itertools
import math
import signal
import time
from functools import partial

from campaign.faults.strikes import Blow, Strike
from campaign.processes import manage
from campaign.site import CONNECTIONS

BATCH = 12
_EMAILS_PER_WAVE = 160
_STEPS_PER_EMAIL = 6


def storm(stage, emails):
    stage.controls.stormy = True
    has_backup, earlier = len(stage.services) > 1, len(stage.letters)
    for number in itertools.count():
        if (remaining := emails - len(stage.letters) + earlier) <= 0:
            break
        # Calls that were cut short come again, and must not pile up until the storm is over.
        room = _EMAILS_PER_WAVE - sum(len(call.letters) for call in stage.outstanding())
        stage.controls.primary_down = has_backup and number % 4 == 0
        if stage.controls.primary_down:
            stage.journal.fault("primary service down for a whole wave")
        pauses = [stage.random.uniform(0, 0.3) for _ in range(2)]
        janitor = stage.children.fork(partial(_purge_and_flush, stage, pauses))
        wave(stage, max(min(remaining, room), 1), stage.children.fork)
        stage.children.wait(janitor)
        if stage.random.random() < 0.5:
            stage.let_locks_lapse()


def _new_calls(stage, emails):
    count = math.ceil(emails / (BATCH if stage.door.batches else 1))
    return [stage.new_call(BATCH, rollbacks=True) for _ in range(count)]


def wave(stage, emails, start):
    """`start` runs some work in a new process, and returns its id."""
    random, children = stage.random, stage.children
    shares = [], []
    calls = [*stage.outstanding(), *_new_calls(stage, emails)]
    steps = sum(len(call.letters) for call in calls) * _STEPS_PER_EMAIL
    for call in calls:
        for share in shares if random.random() < 0.2 else [random.choice(shares)]:
            share.append(call)

    def perhaps_killed(work, connections):
        strike = Strike(Blow.KILL, random.randrange(steps))
        return start(partial(strike.during, work, stage.journal, connections))

    workers = []
    if not stage.site.plan.plain_django:
        loop = partial(manage, "deliver_emails", "--loop", "--interval=0.2")
        workers = [perhaps_killed(loop, CONNECTIONS) for _ in range(1 + stage.door.needs_worker)]
    children.wait(*[perhaps_killed(stage.sender(one), stage.connections) for one in shares])
    children.wait(*workers, asking=signal.SIGTERM)
    if stage.door.needs_worker:  # Or the queue would grow, and leave only after the storm.
        one_pass = partial(manage, "deliver_emails")
        children.wait(*[perhaps_killed(one_pass, CONNECTIONS) for _ in workers])


def _purge_and_flush(stage, pauses):
    time.sleep(pauses[0])
    manage("purge_idempotency_keys")
    stage.journal.fault("purge alongside")
    time.sleep(pauses[1])
    stage.site.redis.flush()
    stage.journal.fault("Redis flushed")
