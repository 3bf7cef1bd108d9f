"""Guessed keys that this process remembers, for mail that goes out before its row is written."""

import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from django.db.models import Model

from django_idemmail.accept import workspace
from django_idemmail.accept.message import OutgoingMessage
from django_idemmail.database import Database, parts, sql
from django_idemmail.delivery import claims
from django_idemmail.delivery.claims import Claim
from django_idemmail.delivery.holding import Holder
from django_idemmail.keys.derive import Key
from django_idemmail.models import Email, Status

_lock = threading.Lock()
_remembered: dict[tuple[Any, ...], tuple[Key, Email]] = {}
_claiming: dict[object, tuple[tuple[Any, ...], Sequence[Claim]]] = {}


def _forget_after_fork() -> None:
    global _lock
    _lock = threading.Lock()
    _remembered.clear()
    _claiming.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_after_fork)


class Memory:
    def __init__(self, db: Database) -> None:
        connection = db.connection
        self._place = connection.settings_dict["NAME"], getattr(connection, "schema_name", None)

    def holder(self, claim: Claim, *, remember: bool) -> Holder | None:
        """Who has one of these keys. With `remember`, they are otherwise this claim's from now."""
        assert claim.email
        if not (remember or _remembered):
            return None
        with _lock:
            for key in claim.keys:
                entry = _remembered.get((self._place, key.digest))
                if entry and entry[1] is not claim.email:
                    holder = Holder.in_memory(*entry)
                    if holder.holds_back(key):
                        return holder
            if remember:
                _remembered.update({(self._place, k.digest): (k, claim.email) for k in claim.keys})
        return None

    @contextmanager
    def claiming(self, wanted: Sequence[Claim]) -> Iterator[None]:
        """Enter it before asking for a `holder`, so that one of two threads sees the other."""
        try:
            _claiming[self] = self._place, wanted
            yield
        finally:
            _claiming.pop(self, None)

    def rival(self, claim: Claim) -> Holder | None:
        """A thread that still waits for the database with one of these keys, and may win it."""
        rivals = {
            key.digest: Holder.claiming(key, other.email)
            for place, wanted in _claiming.copy().values()
            if place == self._place
            for other in wanted
            for key in other.keys
            if other.email
        }
        return claims.obstacle(claim, rivals)

    def forget(self, claim: Claim) -> None:
        if _remembered:
            with _lock:
                for name in ((self._place, key.digest) for key in claim.keys):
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
