"""A workspace's limits and credits. Each distinct recipient of an email counts as one."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from django.db.models import F

from django_idemmail import clock
from django_idemmail.accept.policy import count_in_window
from django_idemmail.conf import Rate
from django_idemmail.database import Database, sql
from django_idemmail.exceptions import IdemmailError
from django_idemmail.models import Workspace
from django_idemmail.models.workspace import utc_today

_SPENT = ("credits", "usage_day", "usage", "forward_hour", "forwards")
_READ = ("id", "per_second_limit", "daily_limit", "hourly_forward_limit", *_SPENT)
# In the model's order, as `from_db()` needs them.
_FIELDS = [field.name for field in Workspace._meta.fields if field.name in _READ]
COLUMNS = ", ".join(f"w.{name}" for name in _FIELDS)
"""What an allowance needs of the workspace `w`."""
_TABLE = Workspace._meta.db_table


class OutOfCredits(IdemmailError):
    pass


class LimitReached(IdemmailError):
    def __init__(self, what: str, rate: Rate, current: int) -> None:
        super().__init__(what, rate, current)
        self.what, self.rate, self.current = what, rate, current

    def __str__(self) -> str:
        return f"This workspace's limit of {self.what} is {self.rate.limit}."


def workspace_from(db: Database, values: Sequence[Any]) -> Workspace:
    """From the values of `COLUMNS`."""
    return Workspace.from_db(db.alias, _FIELDS, values)


def seconds_left(period: int) -> float:
    return period - time.time() % period


class Allowance:
    def __init__(self, workspace: Workspace, *, forwarding: bool) -> None:
        self.workspace = workspace
        self.this_second = 0
        self.limits_forwards = forwarding and workspace.hourly_forward_limit is not None

    @property
    def forwards_this_hour(self) -> int:
        return self.workspace.forwards if self.workspace.forward_hour >= _hour() else 0

    def check(self) -> None:
        """What every request must pass, a replay included. It uses nothing up."""
        self.count_this_second(0)
        self._check_day(1)
        self._check_forwards()

    def count_this_second(self, recipients: int) -> None:
        """Any room admits a whole request: otherwise a large one could never be sent."""
        if (limit := self.workspace.per_second_limit) is None:
            return
        rate = Rate(limit, 1)
        self.this_second = count_in_window(f"workspace:{self.workspace.pk}", rate, recipients)
        if (before := self.this_second - recipients) >= limit:
            raise LimitReached("recipients a second", rate, before)

    @property
    def is_charged(self) -> bool:
        return self.workspace.metered or self.limits_forwards

    @contextmanager
    def locked(self, db: Database) -> Iterator[None]:
        """In a transaction: what the block spends is saved, and no one else spends meanwhile."""
        connection = db.connection
        self.workspace = _locked(db, self.workspace.pk)
        yield
        # Plain SQL, as the workspace's other senders wait meanwhile. MySQL reserves "usage".
        columns = ", ".join(f"{connection.ops.quote_name(name)} = %s" for name in _SPENT)
        values = [sql.adapt(connection, Workspace, n, getattr(self.workspace, n)) for n in _SPENT]
        update = f"UPDATE {_TABLE} SET {columns} WHERE id = %s"
        sql.execute(connection, sql.Statement(update, [*values, self.workspace.pk]))

    def spend(self, cost: int) -> IdemmailError | None:
        """Pay for one email, or say why not."""
        workspace = self.workspace
        try:
            self._check_day(cost)
            self._check_forwards()
        except LimitReached as refusal:
            return refusal
        if workspace.credits is not None:
            if workspace.credits < cost:
                return OutOfCredits(
                    f"The email costs one credit for each recipient, {cost} in all, and this "
                    f"workspace has {workspace.credits}."
                )
            workspace.credits -= cost
        if workspace.metered:
            workspace.usage = workspace.used_today + cost
            workspace.usage_day = max(workspace.usage_day, utc_today())
        if self.limits_forwards:
            workspace.forwards = self.forwards_this_hour + 1
            workspace.forward_hour = max(workspace.forward_hour, _hour())
        return None

    def _check_day(self, cost: int) -> None:
        limit, used = self.workspace.daily_limit, self.workspace.used_today
        if limit is not None and used + cost > limit:
            raise LimitReached("recipients a day", Rate(limit, clock.DAY), used)

    def _check_forwards(self) -> None:
        limit, used = self.workspace.hourly_forward_limit, self.forwards_this_hour
        if self.limits_forwards and limit is not None and used >= limit:
            raise LimitReached("forwards an hour", Rate(limit, clock.HOUR), used)


def _locked(db: Database, pk: int) -> Workspace:
    connection = db.connection
    select, features = f"SELECT {COLUMNS} FROM {_TABLE} w WHERE w.id = %s ", connection.features
    if features.has_select_for_update:
        # A stronger lock would hold up whoever adds a row that refers to the workspace.
        select += connection.ops.for_update_sql(no_key=features.has_select_for_no_key_update)
    else:
        db.rows(Workspace).filter(pk=pk).update(usage=F("usage"))  # Takes SQLite's one lock.
    (values,) = sql.fetch(connection, sql.Statement(select, [pk]))
    return workspace_from(db, values)


def _hour() -> int:
    return int(time.time() // clock.HOUR)
