"""Which rounds a plan has. Those of one set-up on one database share a site."""

import math
from dataclasses import dataclass, field

from campaign import setups
from campaign.faults.strikes import SIGNALS, Blow
from campaign.plan import Plan
from campaign.setups import SETUPS, Link, Setup

_EMAILS_PER_STORM = 2000  # Its waves must not move the clock past the life of a key.
_LIKE_A_SWEEP = 200
_IN_BATCHES = (setups.BATCH, setups.WORKER, setups.BATCH_API)


@dataclass(frozen=True)
class Round:
    name: str
    door: str
    play: str
    """A function of `campaign.rounds`."""
    arguments: dict = field(default_factory=dict)


@dataclass(frozen=True)
class Series:
    plan: Plan
    setup: Setup
    database: str
    rounds: list[Round]
    whole: bool
    """None of its rounds was left out."""

    @property
    def length(self):
        """Roughly, in emails of a storm."""
        return sum(one.arguments.get("emails", _LIKE_A_SWEEP) for one in self.rounds)


def schedule(plan):
    chosen = [setups.SMTP] if plan.plain_django else SETUPS
    sites = {setup: databases for setup in chosen if (databases := _databases(plan, setup))}
    weights = sum(setup.weight for setup in sites)
    found = []
    for setup, databases in sites.items():
        for database in databases:
            emails = plan.emails * setup.weight / weights / len(databases)
            every = list(_rounds(plan, setup, database, emails))
            if rounds := [one for one in every if _is_named(one, plan.only)]:
                found.append(Series(plan, setup, database, rounds, rounds == every))
    return found


def _is_named(round, texts):
    return not texts or any(text.lower() in round.name.lower() for text in texts)


def _databases(plan, setup):
    databases = [one for one in setup.databases if one in plan.databases]
    return databases[:1] if plan.quick and setup is not setups.SMTP else databases


def _doors(plan, setup, database):
    if plan.plain_django:
        return setups.DIRECT, setups.BATCH, setups.TRANSACTION
    if not plan.quick:
        return setup.doors
    if setup is not setups.SMTP:
        return setup.doors[:1] if setup.upgrade else setup.doors[:2]
    # The first database has every door, and the others share them out.
    place = _databases(plan, setup).index(database)
    return setup.doors[place - 1 :: 2] if place else setup.doors


def _rounds(plan, setup, database, emails):
    doors = _doors(plan, setup, database)
    shares = {door: 3 if door in _IN_BATCHES else 1 for door in doors}
    for door, share in shares.items():
        own = math.ceil(emails * share / sum(shares.values()))
        for title, play, arguments in _plays(plan, setup, database, door, own):
            yield Round(f"{setup.name}, {database}, {door}, {title}", door, play, arguments)


def _plays(plan, setup, database, door, emails):
    storms = math.ceil(emails / _EMAILS_PER_STORM)
    play = "upgrade" if setup.upgrade else "storm"
    for number in range(1, storms + 1):
        yield f"{play} {number}", play, {"emails": math.ceil(emails / storms)}
    if setup.upgrade:
        return
    for blow in _blows(setup, database):
        yield f"sweep of {blow}", "sweep", {"blow": blow, "stride": _stride(plan, setup, door)}
    yield "late replies", "late_replies", {}
    if setup.pace:
        yield "backlog", "backlog", {}


def _stride(plan, setup, door):
    """A sweep strikes at every so-many-th step."""
    long = door in _IN_BATCHES
    if plan.quick:
        return 13 if long else 7
    return 3 if long and setup is not setups.SMTP else 1


def _blows(setup, database):
    if database == setups.SQLITE:  # It has no socket to cut.
        return list(SIGNALS)
    if setup.link is Link.POOL:  # It sits out refused connections, so they never reach a send.
        return [*SIGNALS, Blow.CUT]
    return list(Blow)
