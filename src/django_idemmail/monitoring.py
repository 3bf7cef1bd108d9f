"""The health figures of the overview, the banner and the commands. Only the database is asked."""

from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from enum import StrEnum

from django.conf import settings
from django.db.models import Count, Q, Sum
from django.utils import timezone
from django.utils.translation import ngettext

from django_idemmail import clock
from django_idemmail.database import Database
from django_idemmail.delivery.services import our_mailers, route_for
from django_idemmail.models import Email, Event, Outage, Status

# Several runs of a cron job that fires every minute, and several probes of a service.
OVERDUE_AFTER = 10 * clock.MINUTE
DAYS = 7
# No index leads from a service to its mail, so its health is read from this many latest rows.
_RECENT = 200
_FAILURES = (Event.Kind.UNREACHABLE, Event.Kind.DENIED)


def overdue() -> Q:
    """Mail that nobody has taken up in time, or that has been held for as long."""
    limit = clock.after(-OVERDUE_AFTER)
    # Not by `queued_at`, which starts again when a person releases the mail.
    long_due = Q(scheduled_at__lte=limit) | Q(scheduled_at=None, created_at__lte=limit)
    return Q(due_at__lte=limit) | Q(long_due, status=Status.HELD)


@dataclass(frozen=True)
class Attention:
    """Mail that will not get anywhere without a person."""

    overdue: int
    unknown: int

    def warnings(self) -> dict[str, str]:
        """A sentence for each figure that is not zero."""
        texts = {
            "overdue": ngettext(
                "%(count)d email is overdue. Check that deliver_emails runs and that the "
                "services are up.",
                "%(count)d emails are overdue. Check that deliver_emails runs and that the "
                "services are up.",
                self.overdue,
            ),
            "unknown": ngettext(
                "%(count)d email may or may not have been sent. Resend it or close it.",
                "%(count)d emails may or may not have been sent. Resend them or close them.",
                self.unknown,
            ),
        }
        counts = vars(self)
        return {
            name: text % {"count": counts[name]} for name, text in texts.items() if counts[name]
        }


def attention(db: Database) -> Attention:
    """Two indexed counts."""
    emails = db.rows(Email)
    return Attention(emails.filter(overdue()).count(), emails.filter(status=Status.UNKNOWN).count())


class State(StrEnum):
    UP = "up"
    DOWN = "down"
    IDLE = "idle"


@dataclass
class ServiceHealth:
    name: str
    state: State = State.IDLE
    held: int = 0
    last_success: datetime | None = None
    last_failure: datetime | None = None
    reason: str = ""


@dataclass
class Day:
    """What became of the mail that was created on one day."""

    date: date
    sent: int = 0
    failed: int = 0
    unknown: int = 0


@dataclass(frozen=True)
class Report:
    attention: Attention
    held: int
    queued: int
    duplicates_prevented: int
    days: list[Day]
    services: list[ServiceHealth]

    @property
    def sent(self) -> int:
        return sum(day.sent for day in self.days)

    @property
    def failed(self) -> int:
        return sum(day.failed for day in self.days)


def report(db: Database) -> Report:
    emails = db.rows(Email)
    dates = last_days(DAYS)
    start = midnight(dates[0])
    repeated = emails.filter(repeated_at__gte=start, created_at__gte=start)
    held = dict(emails.filter(status=Status.HELD).values_list("service").annotate(n=Count("*")))
    return Report(
        attention=attention(db),
        held=sum(held.values()),
        queued=emails.filter(status=Status.QUEUED).count(),
        duplicates_prevented=repeated.aggregate(total=Sum("repeats", default=0))["total"],
        days=[_day(db, day) for day in dates],
        services=_services(db, held),
    )


def last_days(count: int) -> list[date]:
    """Local dates, ending with today."""
    today = timezone.localdate() if settings.USE_TZ else clock.now().date()
    return [today - timedelta(days=back) for back in reversed(range(count))]


def midnight(day: date) -> datetime:
    zone = timezone.get_current_timezone() if settings.USE_TZ else None
    return datetime.combine(day, time.min, zone)


def created_on(day: date) -> Q:
    return Q(created_at__gte=midnight(day), created_at__lt=midnight(day + timedelta(days=1)))


def service_names() -> list[str]:
    routes = map(route_for, our_mailers())
    return list(dict.fromkeys(service.name for route in routes for service in route.services))


def _day(db: Database, day: date) -> Day:
    # A day's range is counted in the index alone. For a week, PostgreSQL would start workers.
    emails = db.rows(Email).filter(created_on(day))
    finished = emails.filter(status__in=[Status.SENT, Status.FAILED, Status.UNKNOWN])
    return Day(day, **dict(finished.values_list("status").annotate(n=Count("*"))))


def _services(db: Database, held: dict[str, int]) -> list[ServiceHealth]:
    """Only queued mail records an outage, so the latest successes and failures count as well."""
    latest_sent = db.rows(Email).filter(status=Status.SENT).order_by("-created_at")
    sent = list(latest_sent.values_list("service", "sent_at", "created_at")[:_RECENT])
    latest_events = db.rows(Event).order_by("-pk")
    events = list(latest_events.values_list("service", "at", "kind", "detail")[:_RECENT])

    successes = [(name, at) for name, at, _ in sent if at]
    successes += [(name, at) for name, at, kind, _ in events if kind == Event.Kind.ACCEPTED]
    # An older failure may have been followed by successes that are out of sight.
    horizon = sent[-1][2] if len(sent) == _RECENT else None
    failures = [
        (name, at, detail)
        for name, at, kind, detail in events
        if kind in _FAILURES and (horizon is None or at >= horizon)
    ]
    failures += db.rows(Outage).values_list("service", "since", "reason")

    services = []
    for name in dict.fromkeys([*service_names(), *held]):
        success = max((at for service, at in successes if service == name), default=None)
        health = ServiceHealth(name, held=held.get(name, 0), last_success=success)
        if own := [(at, reason) for service, at, reason in failures if service == name]:
            health.last_failure, health.reason = max(own)
        if health.last_failure and not (success and success > health.last_failure):
            health.state = State.DOWN
        elif success:
            health.state = State.UP
        services.append(health)
    return services
