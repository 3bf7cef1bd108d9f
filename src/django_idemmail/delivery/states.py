"""The states of an email. `Email.status` is the word for it that people and programs see."""

from enum import Enum
from functools import reduce
from operator import or_

from django.db.models import Q
from django.utils.functional import cached_property

from django_idemmail.models import Email, Status


class State(Enum):
    """Its statuses, the columns that are set in it, and those that are NULL."""

    STARTING = (Status.QUEUED,), (), ("queued_at", "doubted_at")
    """The caller of `send()` is taking it to a service, and waits for the outcome."""
    UNCLAIMED = (Status.QUEUED, Status.SCHEDULED), ("unclaimed_keys",), ()
    """It was written in the caller's transaction, and has yet to claim its keys."""
    QUEUED = (Status.QUEUED,), ("queued_at",), ("doubted_at", "unclaimed_keys")
    SCHEDULED = (Status.SCHEDULED,), (), ("unclaimed_keys",)
    HELD = (Status.HELD,), (), ()
    SENDING = (Status.SENDING,), (), ()
    """It is past the point of no return, and the answer is not in."""
    IN_DOUBT = (Status.QUEUED,), ("doubted_at",), ()
    """It may have arrived, and goes to the same service again."""
    PARTLY_SENT = (Status.SENT,), ("due_at",), ()
    """Recipients that were refused for now are still to be tried."""
    SENT = (Status.SENT,), (), ("due_at",)
    FAILED = (Status.FAILED,), (), ()
    UNKNOWN = (Status.UNKNOWN,), (), ()
    CANCELED = (Status.CANCELED,), (), ()

    def __init__(
        self, statuses: tuple[Status, ...], set_: tuple[str, ...], null: tuple[str, ...]
    ) -> None:
        self.statuses = [status.value for status in statuses]
        self.status = self.statuses[0]
        self.is_null = dict.fromkeys(set_, False) | dict.fromkeys(null, True)

    @cached_property
    def final(self) -> bool:
        """Nothing more happens to it unless a person, or a late answer, says so."""
        return self in (State.SENT, State.FAILED, State.UNKNOWN, State.CANCELED)

    @classmethod
    def of(cls, email: Email) -> "State":
        return next(
            state
            for state in cls
            if email.status in state.statuses
            and all((getattr(email, name) is None) == null for name, null in state.is_null.items())
        )


def in_states(*states: State) -> Q:
    def one(state: State) -> Q:
        columns = {f"{name}__isnull": null for name, null in state.is_null.items()}
        return Q(status__in=state.statuses, **columns)

    return reduce(or_, map(one, states))


def with_status_sql(*states: State) -> str:
    statuses = dict.fromkeys(f"'{status}'" for state in states for status in state.statuses)
    return f"status IN ({', '.join(statuses)})"


def in_states_sql(*states: State) -> str:
    def one(state: State) -> str:
        columns = (f"{c} IS {'' if null else 'NOT '}NULL" for c, null in state.is_null.items())
        return " AND ".join([with_status_sql(state), *columns])

    return " OR ".join(map(one, states))
