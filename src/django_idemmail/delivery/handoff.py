"""Start the delivery of committed emails, in the way that DELIVERY asks for."""

import logging
import math
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from functools import cache, partial
from importlib import import_module
from itertools import groupby
from operator import itemgetter
from types import ModuleType
from uuid import UUID

from django.db.models import Q

from django_idemmail import clock, request
from django_idemmail.database import Database
from django_idemmail.delivery import outages
from django_idemmail.delivery.queue import Pass
from django_idemmail.delivery.services import delivery_mode
from django_idemmail.exceptions import is_interruption
from django_idemmail.models import Email, Outage, Status
from django_idemmail.signals import SendResult

logger = logging.getLogger("django_idemmail")

_ENGINES = ("celery", "tasks")
IN_PROCESS = ("inline", "background")
_IDS_PER_TASK = 100


def claims_keys_of(email: Email) -> bool:
    """Whether `start()` can do that for a lone email, while the service is being asked."""
    return delivery_mode() == "inline" and email.status == Status.QUEUED


def start(db: Database, emails: Sequence[Email]) -> dict[UUID, SendResult]:
    """Return what became of those whose keys turned out to be taken."""
    mode = delivery_mode()
    ready = [email for email in emails if email.status == Status.QUEUED]
    held_back: dict[UUID, SendResult] = {}
    with _left_to_the_sweeper():
        if mode not in IN_PROCESS:
            _enqueue((email.pk, -clock.since(email.due_at)) for email in emails if email.due_at)
        elif ready and mode == "background":
            request.after_response(_deliver_in_background, [(db.alias, email) for email in ready])
        elif ready:
            held_back = (at_once := Pass(db.alias, attended=True)).held_back  # Kept if it raises.
            at_once.deliver_owned(ready)
    return held_back


def _deliver_in_background(emails: list[tuple[str, Email]]) -> None:
    for alias, group in groupby(emails, itemgetter(0)):
        # Django has closed the request's connection by now, and does not come back for another.
        with _left_to_the_sweeper(), Database(alias).borrowed():
            Pass(alias, attended=True).deliver_owned([email for _, email in group])


def nudge(db: Database, ids: Sequence[UUID]) -> None:
    """Where this process delivers, send those of these emails that are due."""

    def deliver() -> None:
        with _left_to_the_sweeper():
            Pass(db.alias, attended=True).deliver_due(only=ids)

    if ids and delivery_mode() in IN_PROCESS:
        db.after_commit(deliver)


@contextmanager
def _left_to_the_sweeper() -> Iterator[None]:
    """The emails are safe in the queue, where `deliver_emails` finds them."""
    try:
        yield
    except Exception as error:
        if is_interruption(error):
            raise
        logger.exception("Delivery could not be started; deliver_emails takes over.")


def run(ids: Sequence[str]) -> None:
    """An engine's task. The rows say what is left to do, so it may come early, late or twice."""
    db = Database()
    db.beyond_rollback(partial(_run, db, ids))


def _run(db: Database, ids: Sequence[str]) -> None:
    own = db.rows(Email).filter(pk__in=ids)
    attempts = db.read(lambda: dict(own.values_list("pk", "attempts")))
    were_down = _probe_times(db)
    (one_pass := Pass(attended=False)).deliver_due(only=list(attempts))
    turn = min(one_pass.next_turns.values(), default=0) - time.monotonic()
    down = _probe_times(db)
    looks = [(pk, max(delay, turn, 1)) for pk, delay in _next_looks(db, attempts, down)]
    _enqueue(look for look in looks if _is_first_to_ask(db, *look))
    if were_down.keys() - down.keys():
        released = db.rows(Email).filter(status=Status.QUEUED, due_at__lte=clock.now())
        _enqueue((pk, 0) for pk in released.order_by("pk").values_list("pk", flat=True))


def _is_first_to_ask(db: Database, pk: UUID, delay: float) -> bool:
    """A task that is delivered five times must not leave five successors."""
    delay = min(delay, _engine().LONGEST_DELAY)
    # Noted a little early, so that the successor does not take itself for a repeat.
    expected = clock.after(delay - min(delay / 2, clock.HOSTS_DIFFER_BY))
    in_time = Q(next_task_at__gt=clock.now(), next_task_at__lte=clock.after(delay))
    unattended = db.rows(Email).filter(pk=pk).exclude(in_time)
    return bool(db.run(lambda: unattended.update(next_task_at=expected)))


def _probe_times(db: Database) -> dict[str, datetime]:
    return dict(db.rows(Outage).values_list("pk", "probe_at"))


def _next_looks(
    db: Database, attempts_before: dict[UUID, int], down: dict[str, datetime]
) -> Iterator[tuple[UUID, float]]:
    """The emails that need another task, and in how many seconds.

    Held mail has no tasks of its own. A single one goes from each prober to the next.
    """
    next_prober = cache(partial(outages.next_prober, db.rows(Email)))
    to_probe = set()
    own = db.rows(Email).filter(pk__in=attempts_before)
    for email in own.only("status", "due_at", "service", "attempts"):
        held = email.status == Status.HELD
        if email.due_at:
            yield email.pk, -clock.since(email.due_at)
        elif email.service in down:
            had_its_turn = not held or email.attempts > attempts_before[email.pk]
            if had_its_turn or email.pk == next_prober(email.service):
                to_probe.add(email.service)
        elif held:  # Just as its service came back.
            yield email.pk, 0
    for service in to_probe:
        if prober := next_prober(service):
            # A probe that is under way will bring the next one forward when it ends.
            yield prober, min(-clock.since(down[service]), outages.LONGEST_PROBE_INTERVAL)


def _engine() -> ModuleType:
    return import_module(f"django_idemmail.delivery.engines.{delivery_mode()}")


def _enqueue(delays: Iterable[tuple[UUID, float]]) -> None:
    if delivery_mode() not in _ENGINES:
        return
    engine = _engine()
    groups: dict[int, list[str]] = defaultdict(list)
    for pk, delay in delays:
        groups[max(math.ceil(delay), 0)].append(str(pk))
    for seconds, ids in sorted(groups.items()):
        for first in range(0, len(ids), _IDS_PER_TASK):
            engine.enqueue(ids[first : first + _IDS_PER_TASK], seconds)
