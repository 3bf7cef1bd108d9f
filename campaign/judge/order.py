"""When mail arrived, and in which order."""

from bisect import bisect_right
from itertools import pairwise
from statistics import median

from campaign.setups import Sight
from campaign.site import CONNECTIONS
from campaign.tally import DISORDER
from django_idemmail.models import Priority

# PACE spaces the starts of attempts. Two workers have up to two on each connection, which may all
# end at once, and a jump of the clock frees a turn.
_BUNCHED = 2 * 2 * CONNECTIONS + 4


def check_pace(stage, tally):
    if pace := stage.site.setup.pace:
        times = sorted(entry["at"] for entry in stage.journal.entries("received"))
        most = max((bisect_right(times, at + 1) - n for n, at in enumerate(times)), default=0)
        if most > pace + _BUNCHED:
            tally.violate(DISORDER, f"{most} emails arrived within a second")


def check_priorities(stage, tally):
    """Only where all mail was queued before any left."""
    if not stage.journal.entries("backlog"):
        return
    priorities = {letter.name: letter.priority for letter in stage.letters}
    arrivals = [priorities.get(entry["letter"]) for entry in stage.journal.entries("received")]
    places = {
        priority: median(place for place, one in enumerate(arrivals) if one == priority)
        for priority in Priority.values
    }
    if all(sooner < later for sooner, later in pairwise(places.values())):
        tally.sights[Sight.OVERTAKEN] += 1
    else:
        tally.violate(DISORDER, f"the median places were {places}")
