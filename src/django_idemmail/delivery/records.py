"""The two writes of an attempt: its point of no return, and its result."""

import logging
from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

from django.db import Error

from django_idemmail import clock
from django_idemmail.conf import config
from django_idemmail.database import Database
from django_idemmail.delivery.job import Job
from django_idemmail.delivery.states import State
from django_idemmail.delivery.transitions import Transition, enter, move
from django_idemmail.models import Email

logger = logging.getLogger("django_idemmail")


def point_of_no_return(db: Database, jobs: Sequence[Job], patience: float) -> None:
    """Commit to sending, and renew the locks. A job that has lost its email is `displaced`."""
    due_at = clock.after(config().lock_timeout)
    stored = [job for job in jobs if job.stored]
    writes = [
        _write(db, job, Transition.POINT_OF_NO_RETURN, State.SENDING, due_at) for job in stored
    ]
    owned = db.run(partial(_together, db, writes), patience=patience) if writes else []
    for job, still_ours in zip(stored, owned, strict=True):
        job.displaced = not still_ours
        if still_ours:
            job.state, job.events = State.SENDING, []
            enter(job.email, State.SENDING, due_at=due_at)


def results(db: Database, jobs: Sequence[Job], patience: float) -> None:
    """Write down what the jobs concluded. Nothing may make a sent email look unsent."""
    writes = []
    for job in jobs:
        if job.stored:
            writes.append(_write(db, job, Transition.RESULT, job.state, job.email.due_at))
            job.events = []
        enter(job.email, job.state)
    if not writes:
        return
    try:
        db.run_eventually(partial(_together, db, writes), patience=patience)
    except Error as error:
        ids = ", ".join(f"{job.email.pk} ({job.email.status})" for job in jobs if job.stored)
        logger.error("The outcome of %s could not be recorded: %r", ids, error)


def _write(db: Database, job: Job, transition: Transition, to: State, due_at: Any) -> partial[bool]:
    """It may run later and on another thread, so it shares nothing with the job."""
    email = Email(pk=job.email.pk, source=job.email.source, size=job.email.size)
    values = job.progress | {"due_at": due_at, "queued_at": job.email.queued_at}
    mine = {"token": job.email.token}
    return partial(move, db, email, transition, to, events=job.events[:], only_if=mine, **values)


def _together(db: Database, writes: Sequence[partial[bool]]) -> list[bool]:
    with db.atomic(savepoint=False) if len(writes) > 1 else nullcontext():
        return [write() for write in writes]
