"""The two writes of an attempt: its point of no return, and its result."""

import logging
from collections.abc import Sequence
from contextlib import nullcontext
from datetime import datetime
from functools import partial
from types import SimpleNamespace
from typing import Any, NamedTuple, TypeVar
from uuid import UUID

from django.db import Error

from django_idemmail import clock
from django_idemmail.conf import config
from django_idemmail.database import Database
from django_idemmail.delivery import feedback, suppression
from django_idemmail.delivery.job import Job
from django_idemmail.delivery.states import State
from django_idemmail.delivery.transitions import READ_BY_A_MOVE, Transition, enter, move
from django_idemmail.models import Email

logger = logging.getLogger("django_idemmail")

T = TypeVar("T")


def point_of_no_return(db: Database, jobs: Sequence[Job], patience: float) -> None:
    """Commit to sending, and renew the locks.

    A job is `displaced` if it has lost its email, or if a recipient is suppressed by now.
    """
    due_at = clock.after(config().lock_timeout)
    stored = [job for job in jobs if job.stored]
    writes = [
        partial(
            _write(db, job, Transition.POINT_OF_NO_RETURN, State.SENDING, due_at),
            unless=suppression.query(db, job.envelope.recipients, job.email.workspace_id),
        )
        for job in stored
    ]
    owned = db.run(partial(_together, db, writes), patience=patience) if writes else []
    for job, still_ours in zip(stored, owned, strict=True):
        job.displaced = not still_ours
        if still_ours:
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
            write = _write(db, job, Transition.RESULT, job.state, job.email.due_at)
            writes[job] = partial(_result, db, job.email.pk, write)
            job.events = []
        enter(job.email, job.state)
    if not writes:
        return news
    answers: list[_Reported | None] = []

    def write_all() -> None:
        answers[:] = _together(db, list(writes.values()))

    try:
        (db.run_eventually if last else db.run)(write_all, patience=patience)
    except Error as error:
        ids = ", ".join(f"{job.email.pk} ({job.email.status})" for job in jobs if job.stored)
        logger.error("The outcome of %s could not be recorded: %r", ids, error)
    for job, answer in zip(writes, answers[:], strict=False):
        if answer:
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


def _result(db: Database, pk: UUID, write: partial[bool]) -> _Reported | None:
    """None if no report has come first, as is usual."""
    mine, progress = write.keywords["only_if"], write.keywords
    if write(only_if=mine | {"early_reports": None}):
        return None
    with db.atomic(savepoint=False):
        email = next(iter(feedback.lock(db, [pk])), None)
        if not email or email.token != mine["token"] or email.early_reports is None:
            return None
        if State.of(email) is State.SENT:
            if progress["sent_at"] and not progress["doubted_at"]:
                late = {name: progress[name] for name in ("provider_id", "refused")}
                db.rows(Email).filter(pk=pk).update(**late)
            return _Reported(feedback.News(), email.sent_at)
        write(events=())  # The first try has added them.
        (email,) = feedback.lock(db, [pk])
        in_doubt = email.doubted_at is not None
        news = feedback.take_in_early(db, email)
        return _Reported(news, email.sent_at if in_doubt and not email.doubted_at else None)


def _write(db: Database, job: Job, transition: Transition, to: State, due_at: Any) -> partial[bool]:
    """It may run later and on another thread, so it shares nothing with the job."""
    email: Any = SimpleNamespace(**{name: getattr(job.email, name) for name in READ_BY_A_MOVE})
    values: dict[str, Any] = job.progress | {"due_at": due_at, "queued_at": job.email.queued_at}
    mine = {"token": job.email.token}
    return partial(move, db, email, transition, to, events=job.events[:], only_if=mine, **values)


def _together(db: Database, writes: Sequence[partial[T]]) -> list[T]:
    with db.atomic(savepoint=False) if len(writes) > 1 else nullcontext():
        return [write() for write in writes]
