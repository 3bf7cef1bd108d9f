"""PACE: attempts at a service are evenly spaced, across all processes.

No turn is booked ahead, so the next one is free for whatever is most urgent by then.
"""

import time
from contextlib import suppress
from typing import Any

from django.db import Error, IntegrityError
from django.db.models import F, QuerySet, Value
from django.db.models.functions import Greatest

from django_idemmail import clock
from django_idemmail.database import Database
from django_idemmail.delivery.service import Service
from django_idemmail.models import Pace

# A turn that is taken this late does not delay the next, or the pace would never be reached.
_MOST_SLACK = 0.02


def take_turn(db: Database, service: Service, *, queued: bool) -> float:
    """Seconds until the next turn, or 0 if this attempt has it.

    A caller who waits goes at once, and the queue makes up for it.
    """
    assert service.pace
    period, interval = service.pace.period, service.pace.period / service.pace.limit

    def take() -> float:
        now, row = time.time(), db.rows(Pace).filter(pk=service.name)
        following = Greatest(F("next_turn"), Value(now - min(interval / 4, _MOST_SLACK))) + interval
        if not queued:
            # Never further ahead than a period, or a burst would stop the queue for long.
            taken = row.filter(next_turn__lte=now + period).update(next_turn=following)
        else:
            taken = row.filter(next_turn__lte=now).update(queue_turn=following, next_turn=following)
        if taken:
            return 0
        for next_turn in row.values_list("next_turn", flat=True):
            if next_turn > now + period + interval + clock.HOSTS_DIFFER_BY:  # PACE has been raised.
                row.filter(next_turn__gt=now + period + interval).update(next_turn=0, queue_turn=0)
                return take()
            return max(next_turn - now, 0.001) if queued else 0
        with suppress(IntegrityError), db.atomic():
            db.rows(Pace).create(service=service.name, next_turn=0)
        return take()

    try:
        return db.run(take)
    except Error:  # The point of no return decides what may go without the database.
        return 0


def pacing_services(within: float) -> "QuerySet[Pace, Any]":
    """Those at which queued mail has had its turn in the last so many seconds."""
    return Pace.objects.filter(queue_turn__gt=time.time() - within).values("service")
