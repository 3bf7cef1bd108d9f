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
from django_idemmail.accept.draft import Draft
from django_idemmail.conf import Retry
from django_idemmail.database import Database
from django_idemmail.delivery import ledger
from django_idemmail.delivery.job import Job
from django_idemmail.delivery.services import route_for
from django_idemmail.keys import store
from django_idemmail.keys.derive import Key
from django_idemmail.message.capture import capture
from django_idemmail.models import Email, IdempotencyKey, KeyKind
from django_idemmail.transports.attempt import Outcome, Verdict
from tests.support.mail import message

# Time moves in tens, so no look falls on the very instant of a deadline.
LOCK, WINDOW, TTL = 25, 45, 95
KEYS = [Key.explicit("a", None), Key.explicit("A", None), Key.of(KeyKind.CONTENT, "", None, "a")]
STATUS_AFTER = {Verdict.ACCEPTED: "sent", Verdict.REJECTED: "failed", Verdict.AMBIGUOUS: "unknown"}


@dataclass
class Entry:
    owner: object
    """A request's `Lock`, or an email's `Draft`."""
    state: str
    until: float
    """When it expires; while "sending", when its lock lapses."""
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
        self.locks, self.drafts = [], []  # Also those whose key has long since gone to another.

    def teardown(self):
        self.travel.stop()

    def live(self, key):
        entry = self.model.get(key)
        return entry if entry and (entry.state == "sending" or entry.until > time.time()) else None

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

    @rule(keys=st.lists(st.sampled_from(KEYS[:2]), min_size=1, unique=True))
    def a_request_locks(self, keys):
        for key, found in zip(keys, store.lock_all(self.db, keys, uuid4()), strict=True):
            assert isinstance(found, store.Lock) == (self.live(key) is None)
            if isinstance(found, store.Lock):
                self.model[key] = Entry(found, "locked", time.time() + LOCK)
                self.locks.append(found)

    @precondition(lambda self: self.locks)
    @rule(data=st.data())
    def a_request_completes(self, data):
        lock = data.draw(st.sampled_from(self.locks))
        response = lock.token.bytes
        completed = store.complete(self.db, lock, response=response, request_hash="")
        assert completed == bool(self.owned_by(lock, lock.key))
        if completed:
            self.finish(lock.key, "answered")
            self.model[lock.key].response = response

    @precondition(lambda self: self.locks)
    @rule(data=st.data())
    def a_request_gives_up(self, data):
        lock = data.draw(st.sampled_from(self.locks))
        store.release_all(self.db, [lock])
        if (entry := self.owned_by(lock, lock.key)) and entry.state == "locked":
            del self.model[lock.key]

    @rule(key=st.sampled_from(KEYS))
    def the_backend_claims(self, key):
        draft = Draft(capture(message()), route_for())
        draft.set_keys([key])
        draft.vet()
        draft.send_at_once()
        holder = draft.claim(self.db)
        self.lapse(key)
        assert (holder is None) == (self.live(key) is None)
        assert Email.objects.filter(pk=draft.email.pk).exists() == (holder is None)
        if holder is None:
            self.model[key] = Entry(draft, "sending", time.time() + LOCK)
            self.drafts.append(draft)

    @precondition(lambda self: self.drafts)
    @rule(data=st.data(), verdict=st.sampled_from(list(STATUS_AFTER)))
    def an_attempt_ends(self, data, verdict):
        draft = self.drafts.pop(data.draw(st.integers(0, len(self.drafts) - 1)))
        job = Job(draft.email, draft.envelope, draft.route, retry=Retry(0))
        job.enter(job.service.carrier())
        job.record(Outcome(verdict))
        job.conclude()
        ledger.settle(self.db, [job])
        status, [key] = STATUS_AFTER[verdict], draft.keys
        assert Email.objects.get(pk=draft.email.pk).status == status
        if self.owned_by(draft, key) and status == "failed":
            del self.model[key]
        elif self.owned_by(draft, key):
            self.finish(key, status)

    @rule()
    def a_worker_looks_for_the_dead(self):
        due = Email.objects.filter(due_at__lte=clock.now())
        ledger.lapse(self.db, list(due.values_list("pk", flat=True)))
        for key in KEYS:
            self.lapse(key)

    @rule()
    def the_purge_runs(self):
        call_command("purge_idempotency_keys", stdout=StringIO(), stderr=StringIO())
        self.model = {key: self.model[key] for key in KEYS if self.live(key)}
        assert IdempotencyKey.objects.count() == len(self.model)

    @invariant()
    def the_store_and_the_model_agree(self):
        stored = {holder.digest: holder for holder in store.holders(self.db, KEYS)}
        assert set(stored) == {key.digest for key in KEYS if self.live(key)}
        for key in filter(self.live, KEYS):
            entry, holder = self.model[key], stored[key.digest]
            assert holder.running == (entry.state in ("locked", "sending"))
            assert holder.response == entry.response
            if isinstance(entry.owner, Draft):
                assert (holder.email_id, holder.status) == (entry.owner.email.pk, entry.state)
            else:
                assert (holder.email_id, holder.token) == (None, entry.owner.token)


@pytest.mark.django_db(transaction=True)
def test_the_key_store_follows_its_model(smtp, configure):
    configure(LOCK_TIMEOUT=LOCK, CONTENT_WINDOW=WINDOW, KEY_TTL=TTL, KEEP_HISTORY=10**6)
    run_state_machine_as_test(KeyStore, settings=settings(max_examples=60, stateful_step_count=40))
