"""Deliver mail that has been accepted. The queue is simply the emails whose `due_at` has come."""

import logging
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import nullcontext
from uuid import UUID, uuid4

from django.db.models import F, QuerySet
from django.db.models.functions import Coalesce
from django.views.decorators.debug import sensitive_variables

from django_idemmail import clock
from django_idemmail.conf import config
from django_idemmail.database import STORE_ERRORS, Database
from django_idemmail.delivery import block_list, claims, health, ledger
from django_idemmail.delivery.job import Job, doubt_expired
from django_idemmail.delivery.runner import Runner
from django_idemmail.delivery.services import route_for
from django_idemmail.exceptions import IdempotencyInProgress, RecipientBlocked
from django_idemmail.message.content import Content
from django_idemmail.models import Email, Status
from django_idemmail.models.fields import storable
from django_idemmail.transports.attempt import Envelope

logger = logging.getLogger("django_idemmail")

# A reservation is a few rounds' work, so that workers share the queue and memory stays flat.
_ROUNDS_RESERVED = 8
_BYTES_RESERVED = 32 * 1024 * 1024
# A result that cannot be written down becomes `unknown`, so a worker sits out a database restart.
_WORKER_PATIENCE = 60
_WAKE_HELD_MAIL_EVERY = 1

OnFinish = Callable[[Email], None]


def envelope_for(email: Email, snapshot: Content) -> Envelope:
    # Never the caller's key: the service would remember even a content key for 24 hours.
    return Envelope(snapshot, f"idemmail-{email.pk.hex}", email.pending or snapshot.mailboxes())


@sensitive_variables()
def deliver_owned(db: Database, emails: Sequence[Email]) -> None:
    """Deliver emails that this process wrote, and so has the tokens of. They are updated."""
    with Runner(db, health.SharedHealth(db), parallel=len(emails) > 1) as runner:
        for email in emails:
            _start(runner, email, None)
        runner.finish()


@sensitive_variables()
def deliver_due(
    *,
    only: Collection[UUID] | None = None,
    should_stop: Callable[[], bool] = lambda: False,
    on_finish: OnFinish | None = None,
) -> None:
    """Deliver until nothing is due. Any number of processes may do so at once."""
    db = Database().outside_transaction()
    parallel = only is None or len(only) > 1
    emails = db.rows(Email) if only is None else db.rows(Email).filter(pk__in=only)
    shared = health.SharedHealth(db, patience=_WORKER_PATIENCE)
    wake_at = 0.0
    with Runner(db, shared, parallel=parallel, patience=_WORKER_PATIENCE) as runner:
        while not should_stop():
            if time.monotonic() >= wake_at:  # Again and again, as a busy queue is never empty.
                db.guarded(lambda: health.wake_held_mail(db, emails))
                wake_at = time.monotonic() + _WAKE_HELD_MAIL_EVERY
            reserved = db.guarded(lambda: _reserve(db, emails))
            if reserved is not None:
                _work_through(runner, reserved, should_stop, on_finish)
            elif runner.busy:
                runner.step()
            elif not db.guarded(lambda: health.release_stragglers(db, emails)):
                break


def _work_through(
    runner: Runner, emails: list[Email], should_stop: Callable[[], bool], on_finish: OnFinish | None
) -> None:
    for position, email in enumerate(emails):
        while not runner.has_room and not should_stop():
            runner.step()
        if should_stop():
            unstarted = [rest.pk for rest in emails[position:]]
            runner.db.update(Email, {"due_at": clock.now()}, id=unstarted, token=email.token)
            return
        _start(runner, email, on_finish)


def _start(runner: Runner, email: Email, on_finish: OnFinish | None) -> None:
    db = runner.db
    runner.make_room()
    try:
        try:
            envelope = _open(email)
        except (ValueError, RecipientBlocked) as error:
            reason = storable(str(error))
            db.guarded(lambda: ledger.fail_unsent(db, email, reason))
            if on_finish:
                on_finish(email)
            return
        if email.unclaimed_keys and db.guarded(lambda: claims.claim_committed(db, email)):
            return
    except (*STORE_ERRORS, IdempotencyInProgress) as error:  # It falls due again by itself.
        logger.warning("Email %s waits for the database: %s", email.pk, error)
        return
    finished = (lambda job: on_finish(job.email)) if on_finish else None
    runner.start(Job(email, envelope, route_for(email.mailer), on_finish=finished))


def _open(email: Email) -> Envelope:
    """Raises ValueError or RecipientBlocked with the reason why the email must not be sent."""
    if doubt_expired(email):
        raise ValueError("The service may have forgotten its key, so a retry could duplicate it.")
    try:
        claims.unclaimed_keys(email)
        envelope = envelope_for(email, Content.loads(email.content or b""))
    except Exception as error:
        raise ValueError(f"The stored email cannot be rebuilt: {error}") from error
    block_list.check(envelope.recipients)
    return envelope


def _reserve(db: Database, emails: QuerySet[Email]) -> list[Email] | None:
    """Take some due emails for LOCK_TIMEOUT; None if none is due. A lapse here costs nothing."""
    # For chosen emails, keep `due_at` out of its index's reach: after a burst, PostgreSQL's
    # statistics still show an empty queue, and it would search the whole of that for these few.
    due_at = Coalesce("due_at", "due_at") if emails.query.where else F("due_at")
    due = emails.alias(due=due_at).filter(due__lte=clock.now())
    token = uuid4()
    skip_locked = db.connection.features.has_select_for_update_skip_locked
    # Without SKIP LOCKED, the conditional update alone picks the winner.
    with db.atomic() if skip_locked else nullcontext():
        candidates = due.select_for_update(skip_locked=True) if skip_locked else due
        most = min(config().connections * _ROUNDS_RESERVED, 500)
        rows = list(candidates.order_by(due_at).values_list("pk", "status", "size")[:most])
        ids = list(_within_budget([row for row in rows if row[1] != Status.SENDING]))
        if ids:
            # Locked rows need no second check, which could cost a pass over the whole queue.
            waiting = db.rows(Email) if skip_locked else due.exclude(status=Status.SENDING)
            waiting.filter(pk__in=ids).update(
                token=token, due_at=clock.after(config().lock_timeout)
            )
    if not rows:
        return None
    if lapsed := [pk for pk, status, _ in rows if status == Status.SENDING]:
        ledger.lapse(db, lapsed)
    return sorted(db.rows(Email).filter(pk__in=ids, token=token), key=lambda email: email.pk)


def _within_budget(rows: list[tuple[UUID, str, int]]) -> Iterator[UUID]:
    total = 0
    for pk, _, size in rows:
        yield pk
        if (total := total + size) >= _BYTES_RESERVED:
            return
