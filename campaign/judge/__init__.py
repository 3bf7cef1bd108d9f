"""The servers' records say what arrived. The tables may only account for what did not."""

from collections import defaultdict

from campaign.judge import arrivals, doubt, order, rest
from campaign.setups import Sight
from campaign.tally import IDLE, RAISED, Tally
from django_idemmail.models import Event

_SIGHTS = {Event.Kind.LAPSED: Sight.LAPSE, Event.Kind.CONFIRMED: Sight.CONFIRMED}


def judge(stage):
    journal, tally = stage.journal, Tally()
    history = defaultdict(list)
    for email in stage.emails.defer("content"):
        history[email.subject].append(email)

    arrivals.check_copies(stage, history, tally)
    arrivals.check_outcomes(stage, history, tally)
    doubt.check(stage, history, tally)
    order.check_pace(stage, tally)
    order.check_priorities(stage, tally)
    rest.check(stage, tally)
    for entry in journal.entries("raised"):
        tally.violate(RAISED, f"{entry['call']}\n{entry['error']}")

    tally.faults.update(fault["kind"] for fault in journal.entries("fault"))
    tally.sights.update(sight["kind"] for sight in journal.entries("sight"))
    steps = Event.objects.filter(email__subject__startswith=stage.prefix, kind__in=_SIGHTS)
    tally.sights.update(_SIGHTS[kind] for kind in steps.values_list("kind", flat=True))
    if not tally.faults and not stage.site.plan.quick:  # A sample of the steps may have none.
        tally.violate(IDLE, "there was no fault")
    tally.violations = [(kind, f"{stage.name}: {detail}") for kind, detail in tally.violations]
    return tally
