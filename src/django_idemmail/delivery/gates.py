"""What stands between an email and its transport: send_by, suppression, outages and PACE."""

from collections.abc import Iterable, Sequence
from itertools import islice

from django.core.exceptions import ImproperlyConfigured
from django.db import Error

from django_idemmail import clock
from django_idemmail.database import Database, sql
from django_idemmail.delivery import claims, outages, pace, suppression
from django_idemmail.delivery.claims import Claim
from django_idemmail.delivery.job import Job
from django_idemmail.delivery.outages import Outages
from django_idemmail.delivery.service import Service
from django_idemmail.exceptions import RecipientBlocked, UnsupportedMessage, is_interruption
from django_idemmail.transports.attempt import Outcome, Verdict
from django_idemmail.transports.base import Transport


class Gates:
    def __init__(self, db: Database, outages: Outages) -> None:
        self.db, self.outages = db, outages
        self.suppressed = suppression.Known()
        self._transports: dict[Service, Transport] = {}

    def transport(self, service: Service) -> Transport:
        if service not in self._transports:
            self._transports[service] = service.transport()
        return self._transports[service]

    def close(self) -> None:
        for transport in self._transports.values():
            transport.close()

    def look_ahead(self, wanted: Sequence[Claim], mailboxes: Iterable[str]) -> None:
        """Learn of taken keys, suppressed addresses and outages. It only informs: writes decide.

        It also tests the connection, so that a dead one casts no doubt on the next write.
        """
        db, mailboxes = self.db, list(islice(mailboxes, suppression.MOST_AT_ONCE))

        def read() -> list[bool]:
            queries = claims.any_stored(db, wanted), suppression.any_listed(mailboxes), outages.ANY
            return sql.which_find_rows(db.connection, queries)

        try:
            taken, listed, any_outage = db.read(read)
        except Error:
            return self.outages.skip_refresh()
        for claim in wanted:
            claim.seen_taken = taken
        self.suppressed.look_up(db, mailboxes) if listed else self.suppressed.note_none(mailboxes)
        self.outages.refresh() if any_outage else self.outages.note_none()

    def are_open(self, job: Job) -> bool:
        """Whether it is certain to pass them all at once. It asks nobody, and changes nothing."""
        return not (
            job.too_late
            or self.suppressed.among(job.envelope.recipients, job.email.workspace_id)
            or self.outages.doubts(job.service)
            or job.service.pace
        )

    def lets_pass(self, job: Job) -> bool:
        """False if the job ends here. Suppressed recipients are left out."""
        if (too_late := job.too_late) or not job.services:
            job.record(too_late or job.outcome)
            return False
        if suppressed := self._suppressed(job):
            job.retries = None  # The transport prepares it anew.
            keyed = bool(job.service.supports.keys_for)
            try:
                suppression.leave_out(job.email, job.envelope, suppressed, same_request=keyed)
            except RecipientBlocked as error:
                job.record(Outcome(Verdict.BLOCKED, error, reply=str(error)))
                return False
        return True

    def newly_suppressed(self, job: Job) -> bool:
        self.suppressed.look_up(self.db, job.envelope.recipients)
        return bool(self._suppressed(job))

    def stops_unstored(self, job: Job) -> bool:
        """At its point of no return. With a head start it has passed no gate, and has no write."""
        return not job.stored and bool(self._suppressed(job))

    def _suppressed(self, job: Job) -> dict[str, str]:
        if job.in_history and not job.stored:  # No write at its point of no return will tell.
            self.suppressed.look_up(self.db, job.envelope.recipients, only_new=True)
        return self.suppressed.among(job.envelope.recipients, job.email.workspace_id)

    def enter(self, job: Job) -> bool:
        """Ready the job for its service. False if it cannot go there."""
        if outage := self.outages.obstacle(job.service, backups=job.services[1:]):
            job.skip(outage)
            return False
        try:
            transport = self.transport(job.service)
            transport.prepare(job.envelope)
        except Exception as error:  # One email that cannot be built must not stop the others.
            if is_interruption(error):
                raise
            verdicts = {ImproperlyConfigured: Verdict.DENIED, UnsupportedMessage: Verdict.REJECTED}
            known = (verdict for kind, verdict in verdicts.items() if isinstance(error, kind))
            job.record(Outcome(next(known, Verdict.BLOCKED), error))
            if job.found_outage:
                self.outages.report(job.service, job.outcome)
            self.outages.withdraw(job.service)
            return False
        job.enter(transport)
        return True

    def take_turn(self, job: Job) -> float:
        """Seconds until its turn under PACE, or 0 if it has that now."""
        if not (job.service.pace and job.in_history):
            return 0
        wait = pace.take_turn(self.db, job.service, queued=not job.inline)
        if not wait and job.was_due and not job.email.attempts:  # That wait uses up no retries.
            job.email.queued_at = clock.now()
        return wait
