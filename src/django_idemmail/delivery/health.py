"""Which services are down, and who may test them."""

import logging
import math
import time
from datetime import datetime
from uuid import UUID

from django.db.models import QuerySet

from django_idemmail import clock
from django_idemmail.conf import config
from django_idemmail.database import Database
from django_idemmail.delivery.services import route_for
from django_idemmail.models import Email, Outage, Status
from django_idemmail.models.fields import storable
from django_idemmail.transports.attempt import Outcome, Verdict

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

    def withdraw(self, service: str) -> None:
        """An email that met no obstacle did not ask the service after all."""

    def report(self, service: str, outage: Outcome | None) -> None:
        if outage:
            self._down[service] = outage
        else:
            self._down.pop(service, None)


class SharedHealth(Health):
    """What all workers have learnt. One email at a time, in any of them, probes a down service."""

    def __init__(self, db: Database, *, patience: float = 0) -> None:
        """`patience` is how long to wait for a database that is away, in seconds."""
        super().__init__()
        self.db = db
        self._patience = patience
        self._fresh_until = 0.0
        self._probe_at: dict[str, datetime] = {}
        self._failed_at: dict[str, float] = {}
        self._probing: set[str] = set()

    def obstacle(self, service: str) -> Outcome | None:
        # Old news of an outage would hold the very mail that another worker has just released.
        if self.is_down(service) or time.monotonic() >= self._fresh_until:
            self.db.guarded(self._refresh, patience=self._patience)
        return None if self._win_probe(service) else self._down.get(service)

    def _refresh(self) -> None:
        outages = list(self.db.rows(Outage).values_list("service", "reason", "probe_at"))
        self._down = {name: Outcome(Verdict.UNREACHABLE, reply=why) for name, why, _ in outages}
        self._probe_at = {name: probe_at for name, _, probe_at in outages}
        self._fresh_until = time.monotonic() + _REFRESH_INTERVAL

    def _win_probe(self, service: str) -> bool:
        if not self.is_down(service) or clock.since(self._probe_at[service]) < 0:
            return False
        if time.monotonic() < self._failed_at.get(service, -math.inf) + _REFRESH_INTERVAL:
            return False
        due = self.db.rows(Outage).filter(pk=service, probe_at__lte=clock.now())
        if won := bool(due.update(probe_at=clock.after(config().lock_timeout))):
            self._probing.add(service)
        return won

    def withdraw(self, service: str) -> None:
        if service in self._probing:
            self._probing.remove(service)
            self.db.rows(Outage).filter(pk=service).update(probe_at=clock.now())

    def report(self, service: str, outage: Outcome | None) -> None:
        probed = service in self._probing
        self._probing.discard(service)
        if outage:
            self._failed_at[service] = time.monotonic()
            self.db.guarded(lambda: self._mark_down(service, storable(outage.detail), probed))
        elif self.is_down(service):
            self.db.guarded(lambda: self._mark_up(service))
        super().report(service, outage)

    def _mark_down(self, service: str, reason: str, probed: bool) -> None:
        if self.db.insert([Outage(service=service, reason=reason)], ignore_taken=True):
            logger.error("The service %r is down. %s", service, reason)
        elif probed:  # A straggler from before the outage must not make way for a second probe.
            outages = self.db.rows(Outage).filter(pk=service)
            for since in list(outages.values_list("since", flat=True)):
                wait = min(clock.since(since), LONGEST_PROBE_INTERVAL)  # Doubles, up to the limit.
                outages.update(probe_at=clock.after(wait), reason=reason)

    def _mark_up(self, service: str) -> None:
        if self.db.rows(Outage).filter(pk=service).delete()[0]:
            logger.info("The service %r is back; held mail is released.", service)
        # All of it: mail that waits for the primary can also leave by a backup that is back.
        release_held(self.db.rows(Email))


def release_held(emails: QuerySet[Email]) -> int:
    now = clock.now()
    waiting = emails.filter(status=Status.HELD, due_at=None)
    return waiting.update(status=Status.QUEUED, due_at=now, queued_at=now, token=None)


def next_prober(emails: QuerySet[Email], service: str) -> UUID | None:
    """They take turns: one email that the service chokes on must not keep it down for all."""
    held = emails.filter(status=Status.HELD, service=service)
    return held.order_by("attempts", "pk").values_list("pk", flat=True).first()


def wake_held_mail(db: Database, emails: QuerySet[Email]) -> None:
    """Make one held email due for each probe that is, and release any whose service is up."""
    outages = db.rows(Outage)
    held = emails.filter(status=Status.HELD, due_at=None)
    if not held.exists():
        return
    for service in list(outages.filter(probe_at__lte=clock.now()).values_list("pk", flat=True)):
        prober = held.filter(pk=pk) if (pk := next_prober(held, service)) else held.none()
        for mailer in list(prober.values_list("mailer", flat=True)):
            if route_for(mailer).named(service):
                prober.update(due_at=clock.now())
            else:  # It has left SERVICES, so nothing would ever find it back.
                outages.filter(pk=service).delete()
    release_stragglers(db, emails)


def release_stragglers(db: Database, emails: QuerySet[Email]) -> int:
    """Mail may be held just after its service came back."""
    held = emails.filter(status=Status.HELD).exclude(service__in=db.rows(Outage).values("service"))
    # Looking first spares an idle worker SQLite's write lock.
    return release_held(held) if held.exists() else 0
