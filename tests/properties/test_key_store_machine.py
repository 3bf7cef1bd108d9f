"""The key store against a dictionary, on the real database."""

import time
from dataclasses import dataclass
from io import StringIO
from uuid import uuid4

import pytest
import time_machine
from django.core.management import call_command
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from django_idemmail import clock
from django_idemmail.accept import intake
from django_idemmail.accept.outgoing import Outgoing
from django_idemmail.api.view_key import ViewKey
from django_idemmail.database import Database
from django_idemmail.delivery import claims, lapses, records
from django_idemmail.delivery.claims import Claim
from django_idemmail.delivery.job import Job
from django_idemmail.delivery.services import route_for
from django_idemmail.exceptions import IdempotencyInProgress
from django_idemmail.keys.derive import Key
from django_idemmail.message.capture import capture
from django_idemmail.models import Email, IdempotencyKey, KeyKind
from django_idemmail.transports.attempt import Outcome, Verdict
from tests.support.mail import message

# Time moves in tens, so no look falls on the very instant of a deadline.
UNDER_WAY = ("queued", "sending")
WAIT, LOCK, WINDOW, TTL = 15, 25, 45, 95
KEYS = [Key.explicit("a", None), Key.explicit("A", None), Key.of(KeyKind.CONTENT, "", None, "a")]
STATUS_AFTER = {Verdict.ACCEPTED: "sent", Verdict.REJECTED: "failed", Verdict.AMBIGUOUS: "unknown"}


@dataclass
class Entry:
    owner: object
    """A request's `ViewKey`, or an email's `Job`."""
    state: str
    until: float
    """When it expires; while under way, when others may step in."""
    response: bytes | None = None


class KeyStore(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        IdempotencyKey.objects.all().delete()
        Email.objects.all().delete()
        self.db = Database()
        self.travel = time_machine.travel(int(time.time()), tick=False)
        self.clock = self.travel.start()
        self.model = {}
        # Also those whose key has long since gone to another.
        self.locks, self.starting, self.sending = [], [], []

    def teardown(self):
        self.travel.stop()

    def live(self, key):
        entry = self.model.get(key)
        return entry if entry and (entry.state in UNDER_WAY or entry.until > time.time()) else None

    def owned_by(self, owner, key):
        """An entry that is past its time is still its owner's, until something removes it."""
        entry = self.model.get(key)
        return entry if entry and entry.owner is owner else None

    def finish(self, key, state):
        lifetime = WINDOW if key.kind == KeyKind.CONTENT else TTL
        self.model[key].state, self.model[key].until = state, time.time() + lifetime

    def lapse(self, key):
        entry = self.model.get(key)
        if entry and entry.state == "sending" and entry.until < time.time():
            self.finish(key, "unknown")

    @rule(seconds=st.sampled_from([10, 30, 50, 100]))
    def time_passes(self, seconds):
        self.clock.shift(seconds)

    @rule(key=st.sampled_from(KEYS[:2]))
    def a_request_locks(self, key):
        lock = ViewKey(self.db, key)
        try:
            won = lock.claim() is None
        except IdempotencyInProgress:
            won = False
        self.lapse(key)
        assert won == (self.live(key) is None)
        if won:
            self.model[key] = Entry(lock, "locked", time.time() + LOCK)
            self.locks.append((key, lock))

    @precondition(lambda self: self.locks)
    @rule(data=st.data())
    def a_request_completes(self, data):
        key, lock = data.draw(st.sampled_from(self.locks))
        lock.complete("", response := uuid4().bytes)
        if self.owned_by(lock, key):
            self.finish(key, "answered")
            self.model[key].response = response

    @precondition(lambda self: self.locks)
    @rule(data=st.data())
    def a_request_gives_up(self, data):
        key, lock = data.draw(st.sampled_from(self.locks))
        lock.release()
        if (entry := self.owned_by(lock, key)) and entry.state == "locked":
            del self.model[key]

    @rule(key=st.sampled_from(KEYS))
    def the_backend_claims(self, key):
        outgoing = Outgoing(capture(message()), route_for())
        outgoing.set_keys([key])
        outgoing.start()
        (holder,) = intake.accept(self.db, [outgoing])
        self.lapse(key)
        if (entry := self.live(key)) and entry.state == "queued" and entry.until < time.time():
            del self.model[key]  # It is taken over.
        assert (holder is None) == (self.live(key) is None)
        assert Email.objects.filter(pk=outgoing.email.pk).exists() == (holder is None)
        if holder is None:
            job = Job(outgoing.email, outgoing.envelope, outgoing.route)
            self.model[key] = Entry(job, "queued", time.time() + WAIT)
            self.starting.append((key, job))

    @precondition(lambda self: self.starting)
    @rule(data=st.data())
    def an_email_reaches_its_point_of_no_return(self, data):
        key, job = self.starting.pop(data.draw(st.integers(0, len(self.starting) - 1)))
        records.point_of_no_return(self.db, [job], patience=0)
        assert job.displaced == (self.owned_by(job, key) is None)
        if not job.displaced:
            self.model[key] = Entry(job, "sending", time.time() + LOCK)
            self.sending.append((key, job))

    @precondition(lambda self: self.sending)
    @rule(data=st.data(), verdict=st.sampled_from(list(STATUS_AFTER)))
    def an_attempt_ends(self, data, verdict):
        key, job = self.sending.pop(data.draw(st.integers(0, len(self.sending) - 1)))
        job.record(Outcome(verdict))
        job.conclude()
        records.results(self.db, [job], patience=0)
        status = STATUS_AFTER[verdict]
        assert Email.objects.get(pk=job.email.pk).status == status
        if self.owned_by(job, key) and status == "failed":
            del self.model[key]
        elif self.owned_by(job, key):
            self.finish(key, status)

    @rule()
    def a_worker_looks_for_the_dead(self):
        due = Email.objects.filter(due_at__lte=clock.now())
        lapses.lapse(self.db, list(due.values_list("pk", flat=True)))
        for key in KEYS:
            self.lapse(key)

    @rule()
    def the_purge_runs(self):
        call_command("purge_idempotency_keys", stdout=StringIO(), stderr=StringIO())
        self.model = {key: self.model[key] for key in KEYS if self.live(key)}
        assert IdempotencyKey.objects.count() == len(self.model)

    @invariant()
    def the_store_and_the_model_agree(self):
        found = claims.holders(self.db, [Claim([key]) for key in KEYS])
        for key, holder in zip(KEYS, found, strict=True):
            entry = self.live(key)
            assert (holder is None) == (entry is None)
            if entry is None:
                continue
            assert holder.response == entry.response
            if isinstance(entry.owner, Job):
                assert (holder.email_id, holder.status) == (entry.owner.email.pk, entry.state)
                assert holder.busy == (entry.state in UNDER_WAY and not holder.due)
            else:
                assert (holder.email_id, holder.busy) == (None, entry.state == "locked")


@pytest.mark.django_db(transaction=True)
def test_the_key_store_follows_its_model(smtp, configure):
    configure(
        TIMEOUT=WAIT, LOCK_TIMEOUT=LOCK, CONTENT_WINDOW=WINDOW, KEY_TTL=TTL, KEEP_HISTORY=10**6
    )
    run_state_machine_as_test(KeyStore, settings=settings(max_examples=60, stateful_step_count=40))
