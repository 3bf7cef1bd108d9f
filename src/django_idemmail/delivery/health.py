"""Which services are down, and who may test them."""

import logging
import time

from django.db.models import QuerySet

from django_idemmail import clock
from django_idemmail.conf import config
from django_idemmail.database import Database
from django_idemmail.models import Email, Outage, Status
from django_idemmail.models.fields import storable
from django_idemmail.transports.outcome import Outcome, Verdict

logger = logging.getLogger("django_idemmail")

LONGEST_PROBE_INTERVAL = clock.MINUTE
_REFRESH_INTERVAL = 1


class Health:
    """What one batch has learnt. A caller who waits always gets a real attempt, if only one."""

    def __init__(self) -> None:
        self._down: dict[str, Outcome] = {}

    def is_down(self, service: str) -> bool:
        return service in self._down

    def obstacle(self, service: str) -> Outcome | None:
        """Why the service must not be asked now."""
        outage = self._down.get(service)
        # A batch's worth of failed logins could get the account locked.
        return outage if outage and outage.verdict is Verdict.DENIED else None

    def report(self, service: str, outage: Outcome | None) -> None:
        if outage:
            self._down[service] = outage
        else:
            self._down.pop(service, None)


class SharedHealth(Health):
    """What all workers have learnt. One email at a time, in any of them, probes a down service."""

    def __init__(self, db: Database) -> None:
        super().__init__()
        self.db = db
        self._fresh_until = 0.0
        self._may_probe: set[str] = set()

    def obstacle(self, service: str) -> Outcome | None:
        if time.monotonic() >= self._fresh_until:
            self._refresh()
        if service in self._may_probe:
            self._may_probe.remove(service)
            due = self.db.rows(Outage).filter(pk=service, probe_at__lte=clock.now())
            if due.update(probe_at=clock.after(config().lock_timeout)):
                return None
        return self._down.get(service)

    def _refresh(self) -> None:
        self._down = {
            service: Outcome(Verdict.UNREACHABLE, reply=reason)
            for service, reason in self.db.rows(Outage).values_list("service", "reason")
        }
        self._may_probe = set(self._down)
        self._fresh_until = time.monotonic() + _REFRESH_INTERVAL

    def report(self, service: str, outage: Outcome | None) -> None:
        if outage:
            self._mark_down(service, storable(outage.detail))
            outage = Outcome(Verdict.UNREACHABLE, reply=outage.detail)
        elif self.is_down(service):
            self.db.rows(Outage).filter(pk=service).delete()
            release_held(self.db.rows(Email))
            logger.info("The service %r is back; held mail is released.", service)
        super().report(service, outage)

    def _mark_down(self, service: str, reason: str) -> None:
        self._may_probe.discard(service)
        self._fresh_until = time.monotonic() + _REFRESH_INTERVAL
        if self.db.insert([Outage(service=service, reason=reason)], ignore_taken=True):
            logger.error("The service %r is down. %s", service, reason)
            return
        outages = self.db.rows(Outage).filter(pk=service)
        for since in outages.values_list("since", flat=True):
            wait = min(clock.since(since), LONGEST_PROBE_INTERVAL)  # Doubles, up to the limit.
            outages.update(probe_at=clock.after(wait), reason=reason)


def release_held(emails: QuerySet[Email]) -> int:
    now = clock.now()
    waiting = emails.filter(status=Status.HELD, due_at=None)
    return waiting.update(status=Status.QUEUED, due_at=now, queued_at=now, token=None)


def wake_held_mail(db: Database) -> None:
    """Make one held email due for each probe that is, and release any whose service is up."""
    emails, outages = db.rows(Email), db.rows(Outage)
    held = emails.filter(status=Status.HELD, due_at=None)
    if not held.exists():
        return
    # It may have been held just after its service came back, or that service may be gone.
    release_held(held.exclude(service__in=outages.values("service")))
    for service in list(outages.filter(probe_at__lte=clock.now()).values_list("pk", flat=True)):
        oldest = held.filter(service=service).order_by("created_at").values_list("pk", flat=True)
        held.filter(pk__in=list(oldest[:1])).update(due_at=clock.now())
