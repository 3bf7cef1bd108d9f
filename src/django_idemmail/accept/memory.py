"""Guessed keys that this process remembers, for mail that goes out before its row is written."""

import os
import threading
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from django.db.models import Model

from django_idemmail.accept import workspace
from django_idemmail.accept.message import OutgoingMessage
from django_idemmail.conf import config
from django_idemmail.database import Database, parts, sql
from django_idemmail.delivery import claims
from django_idemmail.delivery.claims import Claim
from django_idemmail.delivery.holding import Holder
from django_idemmail.keys.derive import Key
from django_idemmail.models import Email, Status


class _Entry(NamedTuple):
    key: Key
    email: Email
    claiming_until: float
    """Zero, unless it is here only until the database answers its claim."""

    @property
    def holder(self) -> Holder:
        if not self.claiming_until:
            return Holder.in_memory(self.key, self.email)
        lapsed = time.monotonic() > self.claiming_until
        return Holder.claiming(self.key, self.email, lapsed=lapsed)


_lock = threading.Lock()
_remembered: dict[tuple[Any, ...], _Entry] = {}


def _forget_after_fork() -> None:
    global _lock
    _lock = threading.Lock()
    _remembered.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_after_fork)


class Memory:
    def __init__(self, db: Database) -> None:
        connection = db.connection
        self._place = connection.settings_dict["NAME"], getattr(connection, "schema_name", None)

    def holder(self, claim: Claim) -> Holder | None:
        """Who has one of these keys. A claim that is on its way is left to the database."""
        holder = self._holder(claim) if _remembered else None
        return None if holder and holder.token else holder

    def take(self, claim: Claim, *, while_claiming: bool = False) -> Holder | None:
        """Who has one of these keys. If nobody does, they are this claim's from now."""
        assert claim.email
        until = time.monotonic() + config().lock_timeout if while_claiming else 0
        with _lock:
            if not (holder := self._holder(claim)):
                for key in claim.keys:
                    _remembered[self._place, key.digest] = _Entry(key, claim.email, until)
        return holder

    def _holder(self, claim: Claim) -> Holder | None:
        for key in claim.keys:
            entry = _remembered.get((self._place, key.digest))
            holder = entry.holder if entry and entry.email is not claim.email else None
            if holder and holder.holds_back(key):
                return holder
        return None

    def forget(self, claim: Claim, *, only_if_claiming: bool = False) -> None:
        if _remembered:
            with _lock:
                for name in ((self._place, key.digest) for key in claim.keys):
                    if (entry := _remembered.get(name)) is None or entry.email is not claim.email:
                        continue
                    if entry.claiming_until or not only_if_claiming:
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
