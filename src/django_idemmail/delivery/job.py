"""One email's way through its services, in memory. The runner writes down what it concludes."""

import random
from dataclasses import replace
from datetime import datetime

from django.db import Error
from django.db.models import Model

from django_idemmail import clock
from django_idemmail.conf import Retry, config
from django_idemmail.delivery import lapses, left_out
from django_idemmail.delivery.service import Service
from django_idemmail.delivery.services import Route
from django_idemmail.delivery.states import State
from django_idemmail.exceptions import (
    DeliveryError,
    DeliveryFailed,
    RecipientBlocked,
    is_interruption,
)
from django_idemmail.models import Email, Event, FurtherProviderId, Status
from django_idemmail.models.fields import storable
from django_idemmail.transports.attempt import Envelope, Fault, Outcome, Verdict
from django_idemmail.transports.base import Transport
from django_idemmail.transports.redirect import redirected
from django_idemmail.transports.retry import Retries

GIVE_UP_AFTER = 5 * clock.DAY
_OUTAGES = (Verdict.UNREACHABLE, Verdict.DENIED)


class Job:
    def __init__(self, email: Email, envelope: Envelope, route: Route) -> None:
        self.email, self.envelope = email, redirected(envelope)
        self.stored = True
        """False while the email has no row."""
        self.in_history = True
        """False if it never gets one."""
        self.is_error_mail = False
        """It gets one attempt on each service, and logs and signals do not hear of it."""
        self.fails_open = False
        """Its key is only a guess, so trouble with the database must not fail it."""
        self.caller_waits = email.queued_at is None
        self.inline = self.caller_waits
        """It is part of a call of `send()`, or of the commit after one, and waits for no turn."""
        self.state = State.of(email)
        """What the row is to say. Until the job has concluded, also what it does say."""
        self.events: list[Model] = []
        """Not yet written."""
        self.retries: Retries | None = None
        """At the current service."""
        self.outcome = Outcome(Verdict.BLOCKED, reply=f"The service {email.service!r} is gone.")
        self.exception: BaseException | None = None
        """What stopped the job, if that was no answer of a service's."""
        self.displaced = False
        """Someone else has taken the email over."""
        self.confirmed = False
        """A report has shown that it was sent, and has announced that."""
        self.turn_in = 0.0
        """Seconds until its turn under PACE, while it waits for that."""
        self.in_line = False
        """It waits for a free connection."""
        self.was_due: datetime | None = None
        """Its place in the queue."""
        self._was_held = email.status == Status.HELD
        self._first_run = self.caller_waits or not email.attempts
        self._was_sent = email.sent_at is not None
        self._awaited: Service | None = None
        self._service_untried = False
        if self.envelope is not envelope and not email.attempts:
            target = self.envelope.recipients[0]
            self.events.append(Event(email_id=email.pk, kind=Event.Kind.REDIRECTED, detail=target))
        self.envelope.in_doubt = email.doubted_at is not None
        self.services = (
            [service for service in route.services if service.name == email.service]
            if self._pinned and email.service
            else route.services_for(envelope.content)
        )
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
        outcome = self.outcome
        # A service that takes keys can afford to be asked again, and has not answered even so.
        unanswered = outcome.verdict is Verdict.AMBIGUOUS and self.service.supports.keys_for
        down = outcome.verdict in _OUTAGES or outcome.fault is Fault.OUTAGE
        return bool(unanswered or outcome.timed_out or down)

    @property
    def _only_waited(self) -> bool:
        return bool(self.turn_in or self.in_line)

    @property
    def _nobody_may_send(self) -> bool:
        return self.outcome.verdict is Verdict.BLOCKED or self.outcome.fault is Fault.RECIPIENT

    @property
    def news(self) -> bool:
        """Whether the email has only now been sent, or has only now met its first setback."""
        if self.email.status == Status.SENT:
            return not self._was_sent
        return self._first_run and self.retries is not None and not self._only_waited

    @property
    def progress(self) -> dict[str, object]:
        """The columns that attempts change."""
        names = (
            "service",
            "attempts",
            "provider_id",
            "refused",
            "pending",
            "doubted_at",
            "sent_at",
        )
        return {name: getattr(self.email, name) for name in names}

    @property
    def too_late(self) -> Outcome | None:
        if (send_by := self.email.send_by) is None or clock.since(send_by) < 0:
            return None
        reason = f"Its send_by time, {send_by.isoformat(timespec='seconds')}, has passed."
        return Outcome(Verdict.BLOCKED, DeliveryFailed(reason), reason)

    def await_turn(self, seconds: float) -> None:
        self.turn_in, self.email.service = seconds, self.service.name
        self.outcome = Outcome(Verdict.DEFERRED, reply="It waits for its turn under PACE.")

    def join_line(self) -> None:
        self.in_line = True
        if self.services:  # In case the run ends first.
            self.outcome = Outcome(Verdict.DEFERRED, reply="It waited for a free connection.")

    def enter(self, transport: Transport) -> None:
        policy = Retry(0) if self.is_error_mail else transport.retry or config().retry
        self.retries = Retries(self.envelope, policy, takes_keys=bool(transport.supports.keys_for))

    def record(self, outcome: Outcome) -> float | None:
        """Take in an attempt. Return the seconds until the next one here, or None for no more."""
        email = self.email
        delay = self.retries.record(outcome) if self.retries else None
        if outcome.verdict is Verdict.BUSY:
            if delay is not None:  # That was no attempt.
                self.outcome = outcome
                email.attempts -= 1
                return delay
            if outcome.fault is Fault.LOAD:
                outcome = replace(outcome, verdict=Verdict.DEFERRED)
            else:
                outcome = replace(outcome, verdict=Verdict.UNREACHABLE, timed_out=True)
        self.outcome, self._service_untried = outcome, False
        accepted = outcome.verdict is Verdict.ACCEPTED
        refused = {
            mailbox: reply
            for mailbox, reply in (email.refused or {}).items()
            if not accepted
            or left_out.is_ours(reply)
            or (email.pending is not None and mailbox not in email.pending)
        }
        for mailbox, (code, text) in outcome.refused.items():
            refused[storable(mailbox)] = [code, storable(text)]
        email.refused = refused or None
        if accepted:
            self._note_ids(storable(outcome.provider_id).split())
            email.sent_at = email.sent_at or clock.now()
            email.doubted_at = None
            email.pending = self.envelope.recipients or None
        elif outcome.verdict is Verdict.AMBIGUOUS:
            email.doubted_at = email.doubted_at or clock.now()
        if not accepted or refused or email.attempts > 1:
            self._note(outcome.verdict.value, outcome.detail)
        return delay

    def skip(self, outage: Outcome) -> None:
        """The service is known to be down, so it is not asked."""
        self.outcome, self._service_untried = outage, False
        if self.caller_waits:  # Mail that is held says why itself.
            self._note(outage.verdict.value, outage.detail)

    def stop(self, exception: BaseException) -> None:
        """An exception has come while the email was not in flight."""
        self.exception = exception
        if self.outcome.verdict is Verdict.AMBIGUOUS:  # That doubt stands.
            return
        self.outcome = Outcome(Verdict.DEFERRED, exception)
        self._note(Event.Kind.BLOCKED, self.outcome.detail)
        if self.fails_open and isinstance(exception, Error):
            self.email.queued_at = clock.now()

    def move_on(self) -> bool:
        """Turn to the next service, if there is one that may be asked."""
        verdict = self.outcome.verdict
        if verdict in _OUTAGES:
            self._awaited = self._awaited or self.service
        # Mail that nobody waits for can sit out a passing refusal.
        waits = verdict is Verdict.DEFERRED and not self.caller_waits
        if self._pinned or waits or self._nobody_may_send or len(self.services) < 2:
            return False
        del self.services[0]
        self.envelope.most_recipients, self.envelope.reported = None, {}
        self.retries, self._service_untried = None, True
        if not self._was_held:
            self._note(Event.Kind.FAILOVER, "")
        return True

    def pause(self) -> None:
        """Between two attempts of one run: the email is ours still, but not in flight."""
        self.state, self.email.due_at = self._waiting_state, clock.after(config().lock_timeout)

    def conclude(self) -> None:
        """Decide the email's state, and when to look at it again."""
        email = self.email
        email.due_at = None
        if email.sent_at and not email.pending and not email.doubted_at:
            self.state = State.SENT
        elif self._should_hold():
            self._hold()
        elif self._should_try_later():
            self._postpone()
        elif email.doubted_at:
            self.state = State.UNKNOWN
        elif email.sent_at:
            self._give_up_on_the_rest()
        else:
            self.state = State.FAILED

    def _give_up_on_the_rest(self) -> None:
        email, detail = self.email, storable(self.outcome.detail)
        code, _, text = detail.partition(" ")
        reply = [int(code), text] if code.isdecimal() else [550, detail]
        email.refused = dict.fromkeys(email.pending or (), reply) | (email.refused or {})
        self.state, email.pending = State.SENT, None

    def _postpone(self) -> None:
        email = self.email
        email.queued_at = email.queued_at or clock.now()
        if self.exception and (self.fails_open or is_interruption(self.exception)):
            wait = 0.0
        else:
            # The wait grows from about a minute to about an hour. Doubt starts it again, since
            # the service remembers the key only for so long.
            wait = min(
                max(
                    (clock.since(email.doubted_at) if email.doubted_at else self._waited) / 2,
                    clock.MINUTE,
                ),
                clock.HOUR,
            )
            asked = min(self.outcome.retry_after or 0, clock.DAY)
            wait = max(wait * random.uniform(0.8, 1), asked)
        due_at = (self.was_due or clock.now()) if self._only_waited else clock.after(wait)
        self.state, email.due_at = self._waiting_state, min(due_at, email.send_by or due_at)

    @property
    def error(self) -> DeliveryError | None:
        """For a caller who waits."""
        if self.email.doubted_at:
            return self.outcome.as_error(in_doubt=True)
        if self.state is State.FAILED and isinstance(self.outcome.error, RecipientBlocked):
            return self.outcome.error
        declined = self.outcome.verdict is Verdict.BLOCKED and not self.outcome.error
        if self.state is not State.FAILED or declined:
            return None
        return self.outcome.as_error(in_doubt=False)

    @property
    def _waited(self) -> float:
        """Since delivery became our job, or since the time that the email was scheduled for."""
        return min(map(clock.since, filter(None, [self.email.queued_at, self.email.scheduled_at])))

    @property
    def _waiting_state(self) -> State:
        if self.email.doubted_at:
            return State.IN_DOUBT
        if self.email.sent_at:
            return State.PARTLY_SENT
        return State.QUEUED if self.email.queued_at else State.STARTING

    def _should_hold(self) -> bool:
        if self.caller_waits or self._pinned or self._awaited is None or self._nobody_may_send:
            return False
        return self.outcome.verdict in (*_OUTAGES, Verdict.REJECTED)

    def _should_try_later(self) -> bool:
        email, verdict = self.email, self.outcome.verdict
        if not self.stored or not email.size:
            return False
        # A worker may be told to stop between one service's rejection and the next one's turn.
        if verdict is Verdict.BLOCKED or (
            verdict is Verdict.REJECTED and not self._service_untried
        ):
            return False
        if email.doubted_at and not self._may_repeat(verdict):
            return False
        if email.queued_at is None:  # A plain failure goes back to the caller.
            return self._pinned
        return self._only_waited or self._waited < GIVE_UP_AFTER

    def _may_repeat(self, verdict: Verdict) -> bool:
        if self.service.supports.keys_for:
            return lapses.may_repeat(self.email)
        return verdict is not Verdict.AMBIGUOUS  # The doubt is older, and a person has resent it.

    def _hold(self) -> None:
        assert self._awaited
        self.services = [self._awaited]
        self.state, self.email.service = State.HELD, self._awaited.name
        if not self._was_held:
            self._note(Event.Kind.HELD, self.outcome.detail)

    def _note_ids(self, ids: list[str]) -> None:
        """The index on `provider_id` finds only a lone id, so each of several gets a row."""
        known = self.email.provider_id.split() if self.email.sent_at else []
        self.email.provider_id = " ".join(every := list(dict.fromkeys([*known, *ids])))
        if len(every) > 1:
            new = every[len(known) :] if len(known) > 1 else every
            self.events += [FurtherProviderId(email_id=self.email.pk, provider_id=i) for i in new]

    def _note(self, kind: str, detail: str) -> None:
        service = self.service.name if self.services else self.email.service
        self.events.append(
            Event(email_id=self.email.pk, kind=kind, service=service, detail=storable(detail))
        )
