"""One series, in a process of its own, since Django is set up once, for one database."""

import os
import signal
import sys
import time
import traceback

from campaign import tally
from campaign.site import open_site


def play(series):
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Clean up after either.
    total = tally.Tally()
    with open_site(series) as site:
        for round in series.rounds:
            started, cpu = time.monotonic(), _cpu_seconds()
            total.add(result := _play_round(site, round))
            if series.plan.verbose:
                print(
                    f"{round.name}: {result.emails} emails, {result.faults.total()} faults, "
                    f"{len(result.violations)} violations, {time.monotonic() - started:.1f} s "
                    f"({_cpu_seconds() - cpu:.1f} s of CPU)",
                    file=sys.stderr,
                )
    for sight in series.setup.must_see if series.whole and not series.plan.plain_django else ():
        if not total.sights[sight]:
            total.violate(tally.IDLE, f"{series.setup.name}, {series.database}: never saw {sight}")
    return total


def _cpu_seconds():
    """With those of the children that have ended, and without the database server's."""
    return sum(os.times()[:4])


def _play_round(site, round):
    from campaign import rounds
    from campaign.doors import open_door
    from campaign.judge import judge
    from campaign.stage import Stage

    try:
        with Stage(site, open_door(round.door, site), round.name) as stage:
            getattr(rounds, round.play)(stage, **round.arguments)
            stage.conclude()
            return judge(stage)
    except Exception:  # The other rounds still have their say.
        return tally.Tally(violations=[(tally.BROKEN, f"{round.name}\n{traceback.format_exc()}")])
