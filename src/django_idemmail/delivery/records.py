"""The two writes of an attempt: its point of no return, and its result."""

import logging
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager, nullcontext
from datetime import datetime
from types import SimpleNamespace
from typing import Any, NamedTuple

from django.db import Error

from django_idemmail import clock
from django_idemmail.conf import config
from django_idemmail.database import Database, sql
from django_idemmail.delivery import feedback, suppression
from django_idemmail.delivery.job import Job
from django_idemmail.delivery.states import State
from django_idemmail.delivery.transitions import READ_BY_A_MOVE, Transition, alike, enter, move
from django_idemmail.models import Email

logger = logging.getLogger("django_idemmail")

_FEW_RECIPIENTS = 20


def point_of_no_return(db: Database, jobs: Sequence[Job], patience: float) -> None:
    """Commit to sending, and renew the locks.

    A job is `displaced` if it has lost its email, or if a recipient is suppressed by now.
    """
    due_at = clock.after(config().lock_timeout)
    stored = [job for job in jobs if job.stored]
    writes = [_Write(job, Transition.POINT_OF_NO_RETURN, State.SENDING, due_at) for job in stored]

    def leave(*group: _Write) -> bool:
        mailboxes = [one for write in group for one in write.recipients]
        return _move(db, group, unless=suppression.query(db, mailboxes, group[0].workspace_id))

    def leave_all() -> set[_Write]:
        with _one_commit(db, writes):
            return {write for write in _left_by_groups(writes, leave) if not leave(write)}

    refused = db.run(leave_all, patience=patience) if writes else set()
    for job, write in zip(stored, writes, strict=True):
        job.displaced = write in refused
        if not job.displaced:
            job.state, job.events = State.SENDING, []
            enter(job.email, State.SENDING, due_at=due_at)


def results(
    db: Database, jobs: Sequence[Job], patience: float, *, last: bool = True
) -> feedback.News:
    """Write down what the jobs concluded. Nothing may make a sent email look unsent.

    A job is `confirmed` if a report knows better than it does. Unless these are its `last`
    words they are not written late, when they could undo what it concludes next.
    """
    writes, news = {}, feedback.News()
    for job in jobs:
        if job.stored:
            writes[job] = _Write(job, Transition.RESULT, job.state, job.email.due_at)
            job.events = []
        enter(job.email, job.state)
    if not writes:
        return news
    answers: dict[_Write, _Reported | None] = {}

    def write_all() -> None:
        with _one_commit(db, every := list(writes.values())):
            alone = _left_by_groups(every, lambda *group: _move(db, group, early_reports=None))
            found = {write: _result(db, write) for write in alone}
        answers.update(found)

    try:
        (db.run_eventually if last else db.run)(write_all, patience=patience)
    except Error as error:
        ids = ", ".join(f"{job.email.pk} ({job.email.status})" for job in jobs if job.stored)
        logger.error("The outcome of %s could not be recorded: %r", ids, error)
    for job, write in writes.items():
        if answer := answers.get(write):
            job.confirmed = answer.confirmed_at is not None
            news.sent += answer.news.sent
            news.reports += answer.news.reports
            if job.confirmed:
                job.state = State.SENT
                enter(job.email, State.SENT, sent_at=answer.confirmed_at, doubted_at=None)
    return news


class _Reported(NamedTuple):
    news: feedback.News
    confirmed_at: datetime | None


def _result(db: Database, write: "_Write") -> _Reported | None:
    """None if no report has come first, as is usual."""
    if _move(db, [write], early_reports=None):
        return None
    pk, progress = write.email.pk, write.values
    with db.atomic(savepoint=False):
        email = next(iter(feedback.lock(db, [pk])), None)
        if not email or email.token != write.token or email.early_reports is None:
            return None
        if State.of(email) is State.SENT:
            if progress["sent_at"] and not progress["doubted_at"]:
                late = {name: progress[name] for name in ("provider_id", "refused")}
                db.rows(Email).filter(pk=pk).update(**late)
            return _Reported(feedback.News(), email.sent_at)
        _move(db, [write], with_events=False)  # The first try has added them.
        (email,) = feedback.lock(db, [pk])
        in_doubt = email.doubted_at is not None
        news = feedback.take_in_early(db, email)
        return _Reported(news, email.sent_at if in_doubt and not email.doubted_at else None)


class _Write:
    """It may be made later and on another thread, so it shares nothing with the job."""

    def __init__(self, job: Job, transition: Transition, to: State, due_at: Any) -> None:
        email = job.email
        self.email: Any = SimpleNamespace(**{name: getattr(email, name) for name in READ_BY_A_MOVE})
        self.transition, self.to, self.token = transition, to, email.token
        self.values: dict[str, Any] = job.progress | {
            "due_at": due_at,
            "queued_at": email.queued_at,
        }
        self.events, self.recipients = job.events[:], job.envelope.recipients
        self.workspace_id = email.workspace_id

    @property
    def kind(self) -> Hashable:
        """Writes of one kind can be one statement, and can be repeated alone if that fails."""
        usual = self.to in (State.SENDING, State.SENT) and len(self.recipients) <= _FEW_RECIPIENTS
        if not usual or self.events or self.values["refused"] or self.values["pending"]:
            return self
        return self.to, self.token, self.workspace_id, alike(self.email)


def _move(
    db: Database,
    group: Sequence[_Write],
    *,
    unless: sql.Statement | None = None,
    with_events: bool = True,
    **only_if: Any,
) -> bool:
    first, *rest = group
    values = first.values
    if rest:
        values = {
            name: sql.for_each(
                db.connection, Email, name, {w.email.pk: w.values[name] for w in group}
            )
            for name in values
        }
    return move(
        db,
        first.email,
        first.transition,
        first.to,
        events=first.events if with_events else (),
        only_if={"token": first.token, **only_if},
        unless=unless,
        along=[write.email for write in rest],
        **values,
    )


def _left_by_groups(writes: list[_Write], make: Callable[..., bool]) -> list[_Write]:
    """Make those of one kind together, and return those that have to be made alone."""
    if len(writes) == 1:
        return writes
    kinds = defaultdict(list)
    for write in writes:
        kinds[write.kind].append(write)
    return [one for group in kinds.values() if not (group[1:] and make(*group)) for one in group]


def _one_commit(db: Database, writes: list[_Write]) -> AbstractContextManager[Any]:
    one_statement = len(writes) == 1 or (
        db.connection.vendor == "postgresql" and len({write.kind for write in writes}) == 1
    )
    return nullcontext() if one_statement else db.atomic(savepoint=False)
