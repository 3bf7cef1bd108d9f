"""One email's way through its services, in memory. The ledger writes down what it concludes."""

import random
from collections.abc import Callable

from django_idemmail import clock
from django_idemmail.conf import Retry, config
from django_idemmail.delivery.services import Route, Service
from django_idemmail.exceptions import DeliveryError
from django_idemmail.models import Email, Event, Status
from django_idemmail.models.fields import storable
from django_idemmail.transports.attempt import Envelope, Outcome, Verdict
from django_idemmail.transports.base import Transport
from django_idemmail.transports.retry import Retries

GIVE_UP_AFTER = 5 * clock.DAY
# Services forget a key after 24 hours; a retry after that could duplicate.
RETRY_IN_DOUBT_FOR = 23 * clock.HOUR
_OUTAGES = (Verdict.BUSY, Verdict.UNREACHABLE, Verdict.DENIED)


def doubt_expired(email: Email) -> bool:
    return email.doubted_at is not None and clock.since(email.doubted_at) >= RETRY_IN_DOUBT_FOR


class Job:
    def __init__(
        self,
        email: Email,
        envelope: Envelope,
        route: Route,
        *,
        recorded: bool = True,
        announced: bool = True,
        retry: Retry | None = None,
        on_finish: Callable[["Job"], None] | None = None,
    ) -> None:
        self.email = email
        self.envelope = envelope
        self.recorded = recorded
        """False if the email has no row."""
        self.announced = announced
        """False if logs and signals must not hear of it."""
        self.on_finish = on_finish
        self.caller_waits = email.queued_at is None
        self.events: list[Event] = []
        """Not yet written."""
        self.attempts: Retries | None = None
        """At the current service."""
        self.outcome = Outcome(Verdict.BLOCKED, reply=f"The service {email.service!r} is gone.")
        self._retry = retry
        self._was_held = email.status == Status.HELD
        self._first_run = self.caller_waits or not email.attempts
        self._was_sent = email.sent_at is not None
        self._awaited: Service | None = None
        self._service_untried = False
        self.services = [
            service
            for service in route.services
            if not (self._pinned and email.service) or service.name == email.service
        ]
        """The current one, then those still to try."""

    @property
    def service(self) -> Service:
        return self.services[0]

    @property
    def _pinned(self) -> bool:
        """Another service would not know what this one has, or may have, delivered."""
        return bool(self.email.doubted_at or self.email.sent_at)

    @property
    def found_outage(self) -> bool:
        # A service that takes keys can afford to be asked again, and has not answered even so.
        unanswered = self.outcome.verdict is Verdict.AMBIGUOUS and self.service.takes_keys
        return unanswered or self.outcome.verdict in _OUTAGES

    @property
    def news(self) -> bool:
        """Whether the email has only now been sent, or has only now met its first setback."""
        if self.email.status == Status.SENT:
            return not self._was_sent
        return self._first_run and self.attempts is not None

    def enter(self, carrier: Transport) -> None:
        policy = self._retry or carrier.retry or config().retry
        self.attempts = Retries(self.envelope, policy, takes_keys=bool(carrier.supports.keys_for))

    def record(self, outcome: Outcome) -> float | None:
        """Take in an attempt. Return the seconds until the next one here, or None for no more."""
        email = self.email
        self.outcome, self._service_untried = outcome, False
        delay = self.attempts.record(outcome) if self.attempts else None
        accepted = outcome.verdict is Verdict.ACCEPTED
        refused = {
            mailbox: reply
            for mailbox, reply in (email.refused or {}).items()
            if not accepted or (email.pending is not None and mailbox not in email.pending)
        }
        for mailbox, (code, text) in outcome.refused.items():
            refused[storable(mailbox)] = [code, storable(text)]
        email.refused = refused or None
        if accepted:
            email.sent_at = email.sent_at or clock.now()
            email.doubted_at = None
            email.pending = self.envelope.recipients or None
            email.provider_id = storable(outcome.provider_id)
        elif outcome.verdict is Verdict.AMBIGUOUS:
            email.doubted_at = email.doubted_at or clock.now()
        if outcome.verdict is not Verdict.BUSY and (not accepted or refused or email.attempts > 1):
            self._note(outcome.verdict.value, outcome.detail)
        return delay

    def skip(self, outage: Outcome) -> None:
        """The service is known to be down, so it is not asked."""
        self.outcome, self._service_untried = outage, False
        if self.caller_waits:  # Mail that is held says why itself.
            self._note(outage.verdict.value, outage.detail)

    def move_on(self) -> bool:
        """Turn to the next service, if there is one that may be asked."""
        verdict = self.outcome.verdict
        if verdict in _OUTAGES:
            self._awaited = self._awaited or self.service
        # Mail that nobody waits for can sit out a passing refusal.
        waits = verdict is Verdict.DEFERRED and not self.caller_waits
        if self._pinned or waits or verdict is Verdict.BLOCKED or len(self.services) < 2:
            return False
        del self.services[0]
        self.attempts, self._service_untried = None, True
        if not self._was_held:
            self._note(Event.Kind.FAILOVER, "")
        return True

    def conclude(self) -> None:
        """Decide the email's status, and when to look at it again."""
        email = self.email
        email.due_at = None
        if email.sent_at and not email.pending and not email.doubted_at:
            email.status = Status.SENT
        elif self._should_hold():
            self._hold()
        elif self._should_try_later():
            self._postpone()
        elif email.doubted_at:
            email.status = Status.UNKNOWN
        elif email.sent_at:
            email.status, email.pending = Status.SENT, None
        else:
            email.status = Status.FAILED

    @property
    def error(self) -> DeliveryError | None:
        """For a caller who waits."""
        if self.email.doubted_at:
            return self.outcome.as_error(in_doubt=True)
        declined = self.outcome.verdict is Verdict.BLOCKED and not self.outcome.error
        if self.email.status == Status.SENT or declined:
            return None
        return self.outcome.as_error(in_doubt=False)

    def _should_hold(self) -> bool:
        if self.caller_waits or self._pinned or self._awaited is None:
            return False
        return self.outcome.verdict in (*_OUTAGES, Verdict.REJECTED)

    def _should_try_later(self) -> bool:
        email, verdict = self.email, self.outcome.verdict
        if not self.recorded or email.content is None:
            return False
        # A worker may be told to stop between one service's rejection and the next one's turn.
        rejected = verdict is Verdict.REJECTED and not self._service_untried
        if rejected or verdict is Verdict.BLOCKED or doubt_expired(email):
            return False
        if verdict is Verdict.AMBIGUOUS and not self.service.takes_keys:
            return False
        if email.queued_at is None:  # A plain failure goes back to the caller.
            return self._pinned
        return clock.since(email.queued_at) < GIVE_UP_AFTER

    def _hold(self) -> None:
        assert self._awaited
        self.services = [self._awaited]
        self.email.status, self.email.service = Status.HELD, self._awaited.name
        if not self._was_held:
            self._note(Event.Kind.HELD, self.outcome.detail)

    def _postpone(self) -> None:
        email = self.email
        email.queued_at = email.queued_at or clock.now()
        email.status = Status.SENT if email.sent_at and not email.doubted_at else Status.QUEUED
        # The wait grows with the email's age, from about a minute to about an hour.
        wait = min(max(clock.since(email.queued_at) / 2, clock.MINUTE), clock.HOUR)
        asked = min(self.outcome.retry_after or 0, clock.DAY)
        email.due_at = clock.after(max(wait * random.uniform(0.8, 1), asked))

    def _note(self, kind: str, detail: str) -> None:
        service = self.service.name if self.services else self.email.service
        self.events.append(
            Event(email_id=self.email.pk, kind=kind, service=service, detail=storable(detail))
        )
