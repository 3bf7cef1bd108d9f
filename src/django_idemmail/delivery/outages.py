"""Which services are down, as all processes know it, and who may test them."""

import logging
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from smtplib import SMTPRecipientsRefused
from uuid import UUID

from django.db import Error, IntegrityError
from django.db.models import QuerySet

from django_idemmail import clock
from django_idemmail.conf import config
from django_idemmail.database import Database, sql
from django_idemmail.delivery.job import Job
from django_idemmail.delivery.recent import IN_A_ROW, Recent, Setback
from django_idemmail.delivery.service import Service
from django_idemmail.delivery.services import route_for
from django_idemmail.delivery.transitions import Transition, move_all
from django_idemmail.models import Email, Outage, Status
from django_idemmail.models.fields import storable
from django_idemmail.transports.attempt import Fault, Outcome, Verdict

logger = logging.getLogger("django_idemmail")

LONGEST_PROBE_INTERVAL = clock.MINUTE
# Where a probe that fails leaves an email in doubt, there must be few.
_COSTLY_PROBE_INTERVALS = (10, 15 * clock.MINUTE)
_REFRESH_INTERVAL = 1
ANY = sql.Statement(f"SELECT 1 FROM {Outage._meta.db_table}")

_unwritten: dict[str, Outage] = {}
"""What this process knows and the database does not yet, as inside a transaction on SQLite."""


def _recently_unwritten() -> dict[str, Outage]:
    known = _unwritten.copy().items()
    return {name: one for name, one in known if clock.since(one.since) < LONGEST_PROBE_INTERVAL}


class Outages:
    """One run's view. One email at a time, in any process, probes a service that is down."""

    def __init__(
        self, db: Database | None, *, attended: bool, given_up: dict[str, Outcome] | None = None
    ) -> None:
        """Without `db`, it knows only what this run finds out. `attended` means someone waits."""
        self.db, self.attended = db, attended
        self.given_up = {} if given_up is None else given_up
        """Not asked again while someone waits: it takes a timeout, or could lock the account."""
        self._down: dict[str, Outage] = {}
        self._fresh_until = 0.0
        self._failed_at: dict[str, float] = {}
        self._probing: set[str] = set()
        self._streaks: dict[str, list[Setback]] = {}
        self._took_mail: set[str] = set()

    def refresh(self) -> None:
        self.skip_refresh()
        if db := self.db:
            with suppress(Error):
                self._down = _recently_unwritten() | db.read(db.rows(Outage).in_bulk)

    def skip_refresh(self) -> None:
        """Make do with what is known, for a while."""
        self._fresh_until = time.monotonic() + _REFRESH_INTERVAL

    def note_none(self) -> None:
        """Another query has just found no outage."""
        self.skip_refresh()
        if self.db:
            self._down = _recently_unwritten()

    def doubts(self, service: Service) -> bool:
        """Whether only `obstacle()` can tell if it may be asked."""
        stale = self.db and time.monotonic() >= self._fresh_until
        return bool(stale or service.name in self.given_up or self.is_down(service))

    def is_down(self, service: Service) -> bool:
        return service.name in self._down

    def ends_retries(self, job: Job) -> bool:
        return self.is_down(job.service) or (self.attended and job.outcome.timed_out)

    def obstacle(self, service: Service, *, backups: Sequence[Service]) -> Outcome | None:
        """Why the service must not be asked now."""
        if reason := self.given_up.get(service.name):
            return reason
        # Old news of an outage would hold the very mail that another worker has just released.
        if self._down or time.monotonic() >= self._fresh_until:
            self.refresh()
        if (outage := self._down.get(service.name)) is None:
            return None
        if self.attended and all(map(self.is_down, backups)):
            return None  # With nowhere else to go, whoever waits gets a try.
        if self._win_probe(outage):
            return None
        return Outcome(Verdict.UNREACHABLE, reply=outage.reason)

    def withdraw(self, service: Service) -> None:
        """An email that met no obstacle did not ask the service after all."""
        if (db := self.db) and service.name in self._probing:
            self._probing.remove(service.name)
            with suppress(Error):
                db.run(lambda: db.rows(Outage).filter(pk=service.name).update(probe_at=clock.now()))

    def weigh(self, job: Job, outcome: Outcome) -> Outcome:
        """What one email cannot tell: that its doubt or its refusal is the service's trouble."""
        name, in_doubt = job.service.name, outcome.verdict is Verdict.AMBIGUOUS
        if outcome.verdict is Verdict.ACCEPTED:
            self._took_mail.add(name)
            self._streaks.pop(name, None)
        if not in_doubt and outcome.fault is not Fault.POLICY:
            return outcome
        email, detail = job.email, storable(outcome.detail)
        latest = Setback(name, clock.now(), outcome.verdict, detail, email.pk, email.recipient)
        self._streaks.setdefault(name, []).append(latest)
        alike = [one for one in self._streak(name) if one.kind == latest.kind]
        if in_doubt:
            count = len({one.email_id for one in alike})
        else:
            count = len({one.recipient for one in alike if one.gist == latest.gist})
        if count < IN_A_ROW and not self.is_down(job.service):
            return outcome
        if in_doubt:
            return replace(outcome, fault=Fault.OUTAGE)
        return Outcome.of(Fault.ACCOUNT, outcome.error, reply=outcome.reply)

    def _streak(self, name: str) -> list[Setback]:
        """This run's, which may not be written yet, and that of all processes before it."""
        if (db := self.db) and name not in self._took_mail:
            with suppress(Error):
                return [*self._streaks[name], *db.read(lambda: Recent(db).streak(name))]
        return self._streaks[name]

    def note_load(self, job: Job) -> None:
        """A caller who has waited for room in vain does not wait again for each email."""
        if self.attended and job.retries and job.retries.waited_in_vain:
            self.given_up[job.service.name] = job.outcome

    def report(self, service: Service, failure: Outcome | None) -> None:
        name, db = service.name, self.db
        probed = name in self._probing
        self._probing.discard(name)
        if failure is None:
            if self._down.pop(name, None) and db:
                _unwritten.pop(name, None)
                logger.info("The service %r is back; held mail is released.", name)
                with suppress(Error):  # The next email will find out the same.
                    db.run_eventually(partial(_mark_up, db, name))
            return
        in_doubt = failure.verdict is Verdict.AMBIGUOUS  # The next emails are in none.
        costly = in_doubt and not service.supports.keys_for
        # A server that denies relaying to one address may well take mail for the next.
        relaying = isinstance(failure.error, SMTPRecipientsRefused)
        denied = failure.verdict is Verdict.DENIED and not relaying
        if self.attended and (failure.timed_out or costly or denied):
            self.given_up[name] = (
                replace(failure, verdict=Verdict.UNREACHABLE) if in_doubt else failure
            )
        self._failed_at[name] = time.monotonic()
        outage = Outage(service=name, reason=storable(failure.detail))
        is_news = name not in self._down
        intervals = _COSTLY_PROBE_INTERVALS if costly else (0, LONGEST_PROBE_INTERVAL)
        outage.probe_at = clock.after(intervals[0])
        self._down.setdefault(name, outage)
        if db:
            if is_news and not self.attended:  # Whoever waits has the email's own error.
                logger.error("The service %r is down. %s", name, outage.reason)
            _unwritten[name] = outage
            try:
                db.run_eventually(
                    partial(_mark_down, db, outage, probed or self.attended, intervals)
                )
            except Error:
                _unwritten.pop(name, None)

    def _win_probe(self, outage: Outage) -> bool:
        name, db = outage.service, self.db
        # A probe may cost a timeout, so a caller who has a backup makes at most one a minute.
        too_soon = self.attended and clock.since(outage.since) < LONGEST_PROBE_INTERVAL
        if not db or too_soon or clock.since(outage.probe_at) < 0:
            return False
        if name in self._failed_at and time.monotonic() < self._failed_at[name] + _REFRESH_INTERVAL:
            return False
        with suppress(Error):
            due = db.rows(Outage).filter(pk=name, probe_at__lte=clock.now())
            if db.run(lambda: due.update(probe_at=clock.after(config().lock_timeout))):
                self._probing.add(name)
                return True
        return False


def _mark_down(db: Database, outage: Outage, probed: bool, intervals: tuple[float, float]) -> None:
    known = db.rows(Outage).filter(pk=outage.pk).first()
    if known is None:
        with suppress(IntegrityError), db.atomic():
            sql.insert(db.connection, [outage])
    elif probed:  # A straggler from before the outage must not make way for a second probe.
        shortest, longest = intervals
        wait = min(max(clock.since(known.since), shortest), longest)  # So it doubles each time.
        values = {"probe_at": clock.after(wait), "reason": outage.reason}
        sql.execute(db.connection, sql.update(db.connection, Outage, values, service=outage.pk))
    _unwritten.pop(outage.pk, None)


def _mark_up(db: Database, service: str) -> None:
    db.rows(Outage).filter(pk=service).delete()
    # All of it: mail that waits for the primary can also leave by a backup that is back.
    release_held(db.rows(Email))


def release_held(emails: QuerySet[Email]) -> int:
    now = clock.now()
    waiting = emails.filter(due_at=None)
    return move_all(waiting, Transition.RELEASE, due_at=now, queued_at=now, token=None)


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
    if (late := held.filter(send_by__lte=clock.now())).exists():
        late.update(due_at=clock.now())  # To be closed.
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
