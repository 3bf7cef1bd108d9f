"""Rounds that aim one fault at each call."""

import itertools
from functools import partial

from django.test import override_settings

from campaign.faults.strikes import Blow, Strike
from campaign.services.script import IMPATIENT_TIMEOUT
from campaign.site import CONNECTIONS

_BATCH = CONNECTIONS + 1  # So that one email follows another on its connection.
_PAUSED_AT_ONCE = 6  # Each holds database connections.


def sweep(stage, blow, stride):
    """Strike a fresh call at its first step, the next at its second, and so on past the last."""
    struck = []

    def strike_at(arm):
        call = stage.new_call(_BATCH)
        struck.append(call)
        # With no store a guessed key is documented to send anyway, so a repeat would duplicate.
        if blow is Blow.OUTAGE and call.keyed.guessed:
            stage.single_use.add(call.name)

        def victim():
            arm()
            stage.send_and_deliver([call])

        stage.children.run(victim)
        stage.controls.victim = 0
        if len(stage.children.paused) >= _PAUSED_AT_ONCE:
            _take_over(stage, struck)

    for aim in _aims(stage, blow)[:: -stride if stage.site.plan.quick else -1]:
        strike_at(partial(stage.controls.aim_at_this_process, blow, *aim))
    for step in itertools.count(stage.random.randrange(stride), stride):
        strike = Strike(blow, step, stage.random.randint(1, 4) if blow is Blow.OUTAGE else 0)
        before = len(stage.journal.entries("struck"))
        strike_at(partial(strike.arm, stage.journal, stage.connections))
        if len(stage.journal.entries("struck")) == before:
            break
    _take_over(stage, struck)


def _aims(stage, blow):
    """Where the service strikes, and how often it spares its client there first."""
    stages = stage.services[0].stages
    if blow is Blow.KILL:
        return list(itertools.product(stages, range(_BATCH if stage.door.batches else 1)))
    # Anywhere else the client may be holding a database lock, and a pause would stop everyone.
    return [(stages[-1], 0)] if blow is Blow.PAUSE and not stage.door.batches else []


def _take_over(stage, struck):
    """Some calls come again at once and some after the lock has lapsed; then their owners wake."""
    calls = [call for call in struck if call.name not in stage.single_use]
    struck.clear()
    unanswered = stage.outstanding()
    calls = [call for call in calls if call in unanswered or stage.random.random() < 0.5]
    stage.controls.stormy = True
    stage.children.run(stage.sender(calls[::2]))
    stage.let_locks_lapse()
    stage.retry(calls)
    stage.children.wake()
    stage.controls.stormy = False


def late_replies(stage):
    """The server keeps each email, and says so after the client has given up."""
    calls = [stage.new_call(2, late=True) for _ in range(1 if stage.site.plan.quick else 3)]
    with override_settings(**stage.mail_settings(IMPATIENT_TIMEOUT)):
        stage.children.run(*(partial(stage.send_and_deliver, [call]) for call in calls))
