"""Keys that this process remembers, for mail that goes out before its row is written."""

import os
import threading
from collections.abc import Sequence
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

from django.db.models import Model

from django_idemmail.accept import workspace
from django_idemmail.accept.message import OutgoingMessage
from django_idemmail.database import Database, parts, sql
from django_idemmail.delivery import claims
from django_idemmail.delivery.claims import Claim
from django_idemmail.delivery.holding import Holder
from django_idemmail.keys.derive import Key
from django_idemmail.models import Email, Status

_lock = threading.RLock()
_remembered: dict[tuple[Any, ...], tuple[Key, Email]] = {}
# Weak, so that a time limit at the wrong moment leaves no rival for good.
_claiming: WeakKeyDictionary["Memory", list[Claim]] = WeakKeyDictionary()


def _forget_after_fork() -> None:
    global _lock
    _lock = threading.RLock()
    _remembered.clear()
    _claiming.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_after_fork)


class Memory:
    """One for each call. Whoever yields holds nothing, so two threads cannot both yield."""

    def __init__(self, db: Database) -> None:
        connection = db.connection
        self.place = connection.settings_dict["NAME"], getattr(connection, "schema_name", None)
        self._yielded: set[Claim] = set()

    def before_claim(self, claim: Claim, *, remember: bool, may_wait: bool) -> Holder | None:
        """Who has one of these keys. Otherwise the claim may go on to the database."""
        with _lock:
            if holder := self._holder(claim):
                return holder
            # To claim again so soon would make its rival yield in turn.
            if claim in self._yielded and (rival := self._rival(claim)):
                return rival
            if remember:
                self._remember(claim)
            if may_wait:
                _claiming.setdefault(self, []).append(claim)
        return None

    def after_claims(self) -> None:
        with _lock:
            _claiming.pop(self, None)

    def take(self, claim: Claim) -> Holder | None:
        """For a send without the database: who has one of its keys, or may yet win it there."""
        with _lock:
            if holder := self._holder(claim) or self._rival(claim):
                self._yielded.add(claim)
                self.forget(claim)
            else:
                self._remember(claim)
        return holder

    def _remember(self, claim: Claim) -> None:
        assert claim.email
        _remembered.update({(self.place, key.digest): (key, claim.email) for key in claim.keys})

    def _holder(self, claim: Claim) -> Holder | None:
        entries = filter(None, (_remembered.get((self.place, key.digest)) for key in claim.keys))
        others = {
            key.digest: Holder.in_memory(key, email)
            for key, email in entries
            if email is not claim.email
        }
        return claims.obstacle(claim, others)

    def _rival(self, claim: Claim) -> Holder | None:
        rivals = {
            key.digest: Holder.claiming(key, other.email)
            for memory, wanted in _claiming.items()
            if memory.place == self.place
            for other in wanted
            for key in other.keys
            if other.email
        }
        return claims.obstacle(claim, rivals)

    def forget(self, claim: Claim) -> None:
        if _remembered:
            with _lock:
                for name in ((self.place, key.digest) for key in claim.keys):
                    if name in _remembered and _remembered[name][1] is claim.email:
                        del _remembered[name]

    def record(self, db: Database, outgoing: OutgoingMessage, events: Sequence[Model]) -> None:
        """Write the row and the keys of an email that has ended, as soon as that can be done."""
        email, rows = outgoing.email, [*outgoing.claim.rows, *events]
        keys = () if email.status == Status.FAILED else outgoing.claim.keys
        claim, large = replace(outgoing.claim, rows=rows), outgoing.parts if email.content else []

        def write() -> None:
            with db.atomic(savepoint=False):
                if not db.rows(Email).filter(pk=email.pk).exists():
                    if name := outgoing.workspace:  # A rollback may have taken its row and its id.
                        email.workspace_id = workspace.get_or_create(db, name)
                    valid = [key for key in keys if key.workspace_id == email.workspace_id]
                    if claims.claim(db, [replace(claim, keys=valid)]) != [None]:
                        sql.insert(db.connection, rows)  # Another process has sent one too.
                    parts.store(db, {email.pk: large})
                db.on_commit(lambda: self.forget(claim))

        db.run_eventually(write)
