"""The rounds that each door goes through."""

import itertools
import math
import signal
import sys
import time
from functools import partial
from multiprocessing import RawValue

from campaign import report
from campaign.doors import open_doors
from campaign.faults import mail_server
from campaign.faults.strikes import SIGNALS, Blow, Strike
from campaign.site import CONNECTIONS
from campaign.stage import Stage, manage

_SWEEP_BATCH, _STORM_BATCH = 2, 12
_PAUSED_AT_ONCE = 6  # Each holds database connections.
_EMAILS_PER_WAVE = 60
_EMAILS_PER_STORM = 2000  # Its waves must not move the clock past the life of a key.
_QUICK_STRIDE = 7


def play_all(site):
    plan, total = site.plan, report.Tally()
    doors = open_doors(site)
    blows = list(SIGNALS) if plan.database == "sqlite" else list(Blow)  # It has no socket to cut.
    share = math.ceil(plan.emails / len(doors))
    storms = math.ceil(share / _EMAILS_PER_STORM)
    rounds = {
        **{f"storm {n + 1}": partial(storm, emails=share / storms) for n in range(storms)},
        **{f"sweep of {blow}": partial(sweep, blow=blow) for blow in blows},
        "late replies": late_replies,
    }
    for door, (title, play) in itertools.product(doors, rounds.items()):
        if plan.only not in (name := f"{plan.database}, {door.name}, {title}"):
            continue
        started = time.monotonic()
        with Stage(site, door, name) as stage:
            play(stage)
            tally = stage.conclude()
        total.add(tally)
        if plan.verbose:
            print(
                f"{name}: {tally.emails} emails, {tally.faults.total()} faults, "
                f"{len(tally.violations)} violations, {time.monotonic() - started:.1f} s",
                file=sys.stderr,
            )
    # Each round allows a kill one unknown per open connection; a whole run, only one per fault.
    if not plan.only and total.unknown > total.ambiguous_faults:
        total.violations.append((report.UNEXPLAINED, "there are more than ambiguous faults"))
    return total


def sweep(stage, blow):
    """Strike a fresh call at its first step, the next at its second, and so on past the last."""
    stride = _QUICK_STRIDE if stage.site.plan.quick else 1
    struck = []

    def strike_at(arm):
        call = stage.new_call(_SWEEP_BATCH)
        struck.append(call)
        # With no store a guessed key is documented to send anyway, so a repeat would duplicate.
        if blow is Blow.OUTAGE and call.keyed.guessed:
            stage.single_use.add(call.name)

        def victim():
            arm()
            stage.send_and_deliver([call])

        stage.children.run(victim)
        stage.smtp.victim = 0
        if len(stage.children.paused) >= _PAUSED_AT_ONCE:
            _take_over(stage, struck)

    for step in itertools.count(stage.random.randrange(stride), stride):
        strike = Strike(blow, step, stage.random.randint(1, 4) if blow is Blow.OUTAGE else 0)
        before = len(stage.journal.entries("struck"))
        strike_at(partial(strike.arm, stage.journal, stage.connections))
        if len(stage.journal.entries("struck")) == before:
            break
    # A batch that is paused from outside may be holding a database lock.
    if blow is Blow.KILL or (blow is Blow.PAUSE and not stage.door.batches):
        for smtp_stage in mail_server.STAGES[::-1][::stride]:
            strike_at(partial(stage.smtp.aim_at_this_process, blow, smtp_stage))
    _take_over(stage, struck)


def _take_over(stage, struck):
    """Some calls come again at once and some after the lock has lapsed; then their owners wake."""
    calls = [call for call in struck if call.name not in stage.single_use]
    struck.clear()
    unanswered = stage.outstanding()
    calls = [call for call in calls if call in unanswered or stage.random.random() < 0.5]
    stage.smtp.stormy = True
    stage.children.run(partial(stage.send, calls[::2]))
    stage.let_locks_lapse()
    stage.retry(calls)
    stage.children.wake()
    stage.smtp.stormy = False


def late_replies(stage):
    """The server keeps each email, and says so after the client has given up."""
    calls = [stage.new_call(_SWEEP_BATCH) for _ in range(1 if stage.site.plan.quick else 3)]
    stage.smtp.late = True
    with stage.settings(timeout=mail_server.IMPATIENT_TIMEOUT):
        stage.children.run(*(partial(stage.send_and_deliver, [call]) for call in calls))
    stage.smtp.late = False


def storm(stage, emails):
    """Waves of racing callers and workers, killed at random, beside a failing mail server."""
    stage.smtp.stormy = True
    calls_per_wave = _EMAILS_PER_WAVE // (_STORM_BATCH if stage.door.batches else 1)
    remaining = math.ceil(emails / (_STORM_BATCH if stage.door.batches else 1))
    while remaining:
        count = min(remaining, calls_per_wave)
        remaining -= count
        retries = stage.outstanding()
        _wave(
            stage, [*retries, *(stage.new_call(_STORM_BATCH, rollbacks=True) for _ in range(count))]
        )
        if stage.random.random() < 0.5:
            stage.let_locks_lapse()


def _wave(stage, calls):
    random, children = stage.random, stage.children
    shares = [], []
    for call in calls:
        for share in shares if random.random() < 0.3 else [random.choice(shares)]:
            share.append(call)

    def perhaps_killed(work, connections):
        strike = Strike(Blow.KILL, random.randrange(_EMAILS_PER_WAVE * 8))

        def run():
            strike.arm(stage.journal, connections)
            work()

        return children.fork(run)

    over = RawValue("b", False)
    workers = []
    if not stage.site.plan.plain_django:
        loop = partial(manage, "deliver_emails", "--loop", "--interval=0.05")
        workers = [perhaps_killed(loop, CONNECTIONS) for _ in range(1 + stage.door.needs_worker)]
    janitor = children.fork(partial(_purge_and_flush, stage, over))
    children.wait(*(perhaps_killed(partial(stage.send, one), stage.connections) for one in shares))
    over.value = True
    children.wait(janitor)
    children.wait(*workers, asking=signal.SIGTERM)


def _purge_and_flush(stage, over):
    while not over.value:
        manage("purge_idempotency_keys")
        stage.journal.fault("purge alongside")
        time.sleep(0.15)
        stage.site.redis.flush()
        stage.journal.fault("Redis flushed")
