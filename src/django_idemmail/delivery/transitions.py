"""The table of transitions, and the only code that changes an email's status.

A move is one conditional write. With it go the email's keys, its content and its history.
"""

from collections.abc import Hashable, Sequence
from enum import Enum, unique
from functools import cache
from typing import Any
from uuid import UUID

from django.db.models import Model, Q, QuerySet

from django_idemmail import clock
from django_idemmail.conf import config
from django_idemmail.database import Database, parts, sql
from django_idemmail.delivery.states import State, in_states, in_states_sql, with_status_sql
from django_idemmail.message.content import SMALLEST_PART
from django_idemmail.models import Email, IdempotencyKey, KeyKind, Source

# Long enough to forward what the API took, and to resend what did not go out.
KEEP_FOR_REUSE = 7 * clock.DAY
READ_BY_A_MOVE = ("pk", "source", "size", "has_credentials", "key_ttl", "envelope_hash")

S = State
_WAITING = (S.QUEUED, S.SCHEDULED, S.HELD)
_READY = (S.STARTING, *_WAITING, S.IN_DOUBT, S.PARTLY_SENT)
_RESULTS = (S.STARTING, S.QUEUED, S.HELD, S.IN_DOUBT, S.PARTLY_SENT, S.SENT, S.FAILED, S.UNKNOWN)


@unique
class Transition(Enum):
    """The states that each leads from, and to."""

    # By the email's owner, who holds its token.
    CLAIM_KEYS = (S.UNCLAIMED,), (S.QUEUED, S.SCHEDULED, S.FAILED, S.CANCELED)
    POINT_OF_NO_RETURN = _READY, (S.SENDING,)
    RESULT = (S.UNCLAIMED, *_READY, S.SENDING, S.UNKNOWN), _RESULTS
    # By others, when the owner has gone silent.
    TAKE_OVER = (S.STARTING,), (S.FAILED,)
    LAPSE = (S.SENDING,), (S.IN_DOUBT, S.UNKNOWN)
    # By a person, or when a service is back.
    RELEASE = (S.HELD,), (S.QUEUED,)
    RESCHEDULE = (S.SCHEDULED,), (S.SCHEDULED,)
    CANCEL = (S.UNCLAIMED, *_WAITING), (S.CANCELED,)
    RESEND = (S.FAILED, S.CANCELED, S.UNKNOWN), (S.QUEUED, S.SCHEDULED, S.IN_DOUBT)
    MARK_SENT = (S.UNKNOWN,), (S.SENT,)
    # By a report, which proves that the service took the email.
    CONFIRM = (S.UNKNOWN, S.IN_DOUBT), (S.SENT,)
    ERASE = (S.STARTING, S.IN_DOUBT, S.PARTLY_SENT), (S.QUEUED, S.CANCELED, S.UNKNOWN, S.SENT)
    MARK_NOT_SENT = (S.UNKNOWN,), (S.FAILED, S.SENT)

    def __init__(self, sources: tuple[State, ...], targets: tuple[State, ...]) -> None:
        self.sources, self.targets = sources, targets
        self.reopens = any(source.final for source in sources)

    @property
    def applies(self) -> Q:
        return in_states(*self.sources)


def enter(email: Email, state: State, **values: Any) -> None:
    """Set the state in memory: of a new email, or of one whose row comes later."""
    vars(email).update(_columns(state, email) | values)


def move(
    db: Database,
    email: Email,
    transition: Transition,
    to: State | None = None,
    /,
    *,
    events: Sequence[Model] = (),
    only_if: dict[str, Any] | None = None,
    unless: sql.Statement | None = None,
    along: Sequence[Email] = (),
    **values: Any,
) -> bool:
    """Move one email, and update the instance. False if it was not in a state for that.

    `only_if` gives columns that must be as the mover saw them; for an owner, the token. `unless`
    is a query that must find nothing. `events` are rows to add with it.
    Emails `along` are `alike`. If one cannot move, the answer is False, though others may have:
    the caller then moves each alone, in the same transaction except on PostgreSQL.
    """
    to = to or transition.targets[0]
    assert to in transition.targets, f"{transition} does not lead to {to}."
    values = _columns(to, email) | values
    by_owner = bool(only_if and only_if.get("token") and "token" not in values)
    connection, condition = db.connection, _condition(transition, to, by_owner=by_owner)
    emails = [email, *along]
    ids = [one.pk for one in emails]
    write = sql.update(connection, Email, values, condition, id=ids, **(only_if or {}))
    if unless:
        write = sql.Statement(
            f"{write.sql} AND NOT EXISTS ({unless.sql})", [*write.params, *unless.params]
        )
    # Leaving a final state is rare, so the point of no return need not look at the keys.
    keys = _keys_write(connection, email, ids, to) if to.final or transition.reopens else None
    frees_parts = [e.pk for e in emails if "content" in values and e.size >= SMALLEST_PART]
    if not (keys or events or frees_parts):
        moved = sql.execute(connection, write) == len(ids)
    elif keys and connection.vendor == "postgresql" and not (events or frees_parts):
        moved = sql.execute_with_related(connection, write, keys, "email_id") == len(ids)
    elif transition is Transition.CLAIM_KEYS and connection.vendor == "postgresql" and not keys:
        moved = sql.execute_and_insert(connection, write, events)
    else:
        with db.atomic(savepoint=False):
            if moved := sql.execute(connection, write) == len(ids):
                if keys:
                    sql.execute(connection, keys)
                for pk in frees_parts:
                    parts.release(db, pk)
            if moved or transition is Transition.RESULT:  # Even a late answer is history.
                sql.insert(connection, events)
    for one in emails if moved else ():
        vars(one).update(values)
    return moved


@cache
def _condition(transition: Transition, to: State, *, by_owner: bool) -> str:
    if not by_owner:
        return in_states_sql(*transition.sources)
    # While the token holds, the status says enough. The owner may also repeat a lost write.
    condition = with_status_sql(*transition.sources, to)
    if to is State.SENT:
        return condition
    # A report leaves the token, and SENT has PARTLY_SENT's status.
    return f"{condition} AND NOT ({in_states_sql(State.SENT)})"


def move_all(emails: QuerySet[Email], transition: Transition, /, **values: Any) -> int:
    """For transitions between states that are not final, which leave keys and content alone."""
    (to,) = transition.targets
    assert not any(state.final for state in (*transition.sources, to))
    return emails.filter(transition.applies).update(status=to.status, **values)


def alike(email: Email) -> Hashable:
    """Emails for which this is equal can be moved in one write."""
    alone = email.key_ttl or email.size >= SMALLEST_PART
    return email.source, email.has_credentials, alone and email.pk


def key_lifetime(email: Email, kind: str) -> float:
    usual = config().content_window if kind == KeyKind.CONTENT else config().key_ttl
    return email.key_ttl or usual


def key_outcome(email: Email, status: str) -> dict[str, Any]:
    """What a key with a life of its own must know to do without its email."""
    return {"outcome": status, "envelope_hash": email.envelope_hash} if email.key_ttl else {}


def _columns(state: State, email: Email) -> dict[str, Any]:
    values: dict[str, Any] = {"status": state.status}
    if not state.final:
        return values | {"finished_at": None, "content_expires_at": None}
    keep = config().keep_content
    if state is State.UNKNOWN:
        keep = max(keep, config().keep_history)
    elif state is not State.SENT or email.source != Source.BACKEND:
        keep = max(keep, KEEP_FOR_REUSE)
    values.update(due_at=None, unclaimed_keys=None, finished_at=clock.now())
    if keep and not email.has_credentials:
        return values | {"content_expires_at": clock.after(keep)}
    return values | {"content": None, "content_expires_at": None}


def _keys_write(connection: Any, email: Email, ids: list[UUID], state: State) -> sql.Statement:
    """A failure frees the keys, and any other end starts their life. The API's keep theirs."""
    if state is State.FAILED:
        return sql.Statement(
            f"DELETE FROM {IdempotencyKey._meta.db_table} "
            f"WHERE email_id IN ({sql.marks(len(ids))}) AND response IS NULL",
            [sql.adapt(connection, Email, "id", pk) for pk in ids],
        )
    expiry = None
    if state.final or state is State.PARTLY_SENT:
        ends = [
            sql.adapt(
                connection, IdempotencyKey, "expires_at", clock.after(key_lifetime(email, kind))
            )
            for kind in (KeyKind.CONTENT, KeyKind.EXPLICIT)
        ]
        expiry = sql.Statement(f"CASE kind WHEN '{KeyKind.CONTENT}' THEN %s ELSE %s END", ends)
    values = {"expires_at": expiry, **key_outcome(email, state.status)}
    return sql.update(connection, IdempotencyKey, values, email_id=ids, response=None)
