from functools import partial

from campaign.faults.strikes import Blow, Strike
from campaign.rounds.storm import BATCH
from campaign.site import CONNECTIONS
from django_idemmail.models import Priority

_MOST_STEPS = 300


def backlog(stage):
    """Mail is queued with the most urgent last. Worker after worker sends it, and is killed."""
    batches = 4 if stage.site.plan.quick else 15
    calls = [
        stage.new_call(BATCH, priority=priority)
        for priority in reversed(Priority.values)
        for _ in range(batches)
    ]
    stage.children.run(stage.sender(calls))
    stage.journal.write("backlog")
    # One at a time: a second would rightly send lesser mail while the dead one's lock holds.
    for _ in range(2 * batches):
        strike = Strike(Blow.KILL, stage.random.randrange(_MOST_STEPS))
        stage.children.run(partial(strike.during, stage.deliver, stage.journal, CONNECTIONS))
        stage.let_locks_lapse()
