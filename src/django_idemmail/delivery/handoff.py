"""Start the delivery of committed emails, in the way that DELIVERY asks for."""

import logging
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from importlib import import_module
from uuid import UUID

from django_idemmail import clock
from django_idemmail.conf import config
from django_idemmail.database import Database
from django_idemmail.delivery import health, queue
from django_idemmail.models import Email, Outage, Status

logger = logging.getLogger("django_idemmail")

_ENGINES = ("celery", "tasks")
_IDS_PER_TASK = 100
# One held email probes for all the others, whose own tasks matter only if that one is canceled.
_LOOK_AT_HELD_MAIL_AFTER = 20 * clock.MINUTE


def start(db: Database, emails: Sequence[Email]) -> None:
    """Never raises: the emails are safe in the queue, where `deliver_emails` finds them."""
    try:
        if config().delivery == "inline":
            queue.deliver_owned(db, [email for email in emails if email.status == Status.QUEUED])
        else:
            _enqueue((email.pk, -clock.since(email.due_at)) for email in emails if email.due_at)
    except Exception:
        logger.exception("Delivery could not be started; deliver_emails takes over.")


def run(ids: Sequence[str]) -> None:
    """An engine's task. The rows say what is left to do, so it may come early, late or twice."""
    db, own = Database(), list(map(UUID, ids))
    outages = db.rows(Outage).values_list("pk", flat=True)
    were_down = db.guarded(lambda: set(outages.all()))
    queue.deliver_due(only=own)
    _enqueue((pk, max(delay, 1)) for pk, delay in _next_looks(db, own))
    if were_down and were_down - set(outages.all()):
        released = db.rows(Email).filter(status=Status.QUEUED, due_at__lte=clock.now())
        _enqueue((pk, 0) for pk in released.order_by("pk").values_list("pk", flat=True))


def _next_looks(db: Database, ids: list[UUID]) -> Iterator[tuple[UUID, float]]:
    """Those of the emails that are still on their way, and the seconds until each needs a task."""
    rows = list(db.rows(Email).filter(pk__in=ids).values_list("pk", "status", "due_at", "service"))
    awaited = {service for _, status, _, service in rows if status == Status.HELD}
    probes = dict(db.rows(Outage).filter(pk__in=awaited).values_list("pk", "probe_at"))
    first = {service: health.next_prober(db.rows(Email), service) for service in probes}
    for pk, status, due_at, service in rows:
        if due_at:
            yield pk, -clock.since(due_at)
        elif status != Status.HELD:
            continue
        elif service not in probes:  # It was held just as its service came back.
            yield pk, 0
        elif pk == first[service]:
            # Another's probe may be under way, and will bring the next one forward when it ends.
            yield pk, min(-clock.since(probes[service]), health.LONGEST_PROBE_INTERVAL)
        else:
            yield pk, _LOOK_AT_HELD_MAIL_AFTER


def _enqueue(delays: Iterable[tuple[UUID, float]]) -> None:
    if config().delivery not in _ENGINES:
        return
    engine = import_module(f"django_idemmail.delivery.engines.{config().delivery}")
    groups: dict[int, list[str]] = defaultdict(list)
    for pk, delay in delays:
        groups[max(math.ceil(delay), 0)].append(str(pk))
    for seconds, ids in sorted(groups.items()):
        for first in range(0, len(ids), _IDS_PER_TASK):
            engine.enqueue(ids[first : first + _IDS_PER_TASK], seconds)
