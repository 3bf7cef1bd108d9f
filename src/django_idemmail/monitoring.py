"""The health figures of the overview, the banner and the commands. Only the database is asked."""

from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from enum import StrEnum

from django.conf import settings
from django.db.models import Count, Q, Sum
from django.utils import timezone
from django.utils.translation import gettext, ngettext

from django_idemmail import clock
from django_idemmail.database import Database
from django_idemmail.delivery import pace
from django_idemmail.delivery.recent import IN_A_ROW, Recent, Setback
from django_idemmail.delivery.services import our_mailers, route_for
from django_idemmail.models import Delivery, Email, Event, Outage, Status
from django_idemmail.models.email import ANY_PRIORITY

# Several runs of a cron job that fires every minute, and several probes of a service.
OVERDUE_AFTER = 10 * clock.MINUTE
DAYS = 7
# Longer than deferred mail waits between two attempts.
RECENTLY = 70 * clock.MINUTE
_OUTAGES = (Event.Kind.UNREACHABLE, Event.Kind.DENIED)
_SETTLED = (Status.SENT, Status.CANCELED)


def overdue() -> Q:
    """Mail that nobody has taken up in time, or that has been held for as long."""
    limit = clock.after(-OVERDUE_AFTER)
    # Not by `queued_at`, which starts again when a person releases the mail.
    long_due = Q(scheduled_at__lte=limit) | Q(scheduled_at=None, created_at__lte=limit)
    waits_its_turn = Q(service__in=pace.pacing_services(OVERDUE_AFTER), status=Status.QUEUED)
    return Q(~waits_its_turn, ANY_PRIORITY, due_at__lte=limit) | Q(long_due, status=Status.HELD)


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


class ServiceState(StrEnum):
    UP = "up"
    DOWN = "down"
    FAILING = "failing"
    """It answers, but takes no mail."""
    IDLE = "idle"


@dataclass
class ServiceHealth:
    name: str
    state: ServiceState = ServiceState.IDLE
    held: int = 0
    last_success: datetime | None = None
    last_failure: datetime | None = None
    reason: str = ""
    stuck: str = ""
    """If none of its recent mail has got through, by a backup either: the latest one's status."""


@dataclass
class Day:
    """What became of the mail that was created on one day."""

    date: date
    sent: int = 0
    failed: int = 0
    unknown: int = 0


@dataclass(frozen=True)
class Health:
    attention: Attention
    held: int
    queued: int
    duplicates_prevented: int
    reported: bool
    """Whether any report has come for the mail of these days. If not, the rates mean nothing."""
    bounced: int
    complained: int
    days: list[Day]
    services: list[ServiceHealth]

    @property
    def sent(self) -> int:
        return sum(day.sent for day in self.days)

    @property
    def failed(self) -> int:
        return sum(day.failed for day in self.days)

    @property
    def bounce_rate(self) -> float:
        return self.bounced / (self.sent or 1)

    @property
    def complaint_rate(self) -> float:
        return self.complained / (self.sent or 1)

    def warnings(self) -> dict[str, str]:
        """Under the status of the mail that each is about."""
        found = self.attention.warnings()
        for service in (one for one in self.services if one.stuck):
            text = gettext("No recent email has got through %(service)s.") % {
                "service": service.name
            }
            found[service.stuck] = f"{found.get(service.stuck, '')} {text}".lstrip()
        return found


def report(db: Database) -> Health:
    emails = db.rows(Email)
    dates = last_days(DAYS)
    start = midnight(dates[0])
    repeated = emails.filter(repeated_at__gte=start, created_at__gte=start)
    held = dict(emails.filter(status=Status.HELD).values_list("service").annotate(n=Count("*")))
    lately = emails.filter(created_at__gte=start)
    sent = lately.filter(status=Status.SENT)
    return Health(
        reported=lately.filter(delivery__in=Delivery.values).exists(),
        bounced=sent.filter(delivery=Delivery.BOUNCED).count(),
        complained=sent.filter(delivery=Delivery.COMPLAINED).count(),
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
    recent, outages = Recent(db), db.rows(Outage).in_bulk()
    services = []
    for name in dict.fromkeys([*service_names(), *held, *outages]):
        success, streak = recent.last_success.get(name), recent.streak(name)
        health = ServiceHealth(name, held=held.get(name, 0), last_success=success)
        own = (one for one in recent.setbacks if one.service == name)
        failures = [(one.at, one.detail) for one in own if one.kind in _OUTAGES]
        if outage := outages.get(name):
            failures.append((outage.since, outage.reason))
        if failures:
            health.last_failure, health.reason = max(failures)
        if health.last_failure and not (success and success > health.last_failure):
            health.state = ServiceState.DOWN
        elif _shows_trouble(streak, success):
            health.state = ServiceState.FAILING
            health.last_failure, health.reason = streak[0].at, streak[0].detail
        elif success:
            health.state = ServiceState.UP
        stuck = [one for one in streak if one.status not in _SETTLED and _is_fresh(one.at)]
        if _shows_trouble(stuck, success):
            health.stuck = stuck[0].status
        services.append(health)
    return services


def _shows_trouble(streak: list[Setback], last_success: datetime | None) -> bool:
    """Several emails in a row, or all the mail that there is. A bad address or two is none."""
    if len({one.email_id for one in streak}) >= IN_A_ROW:
        return True
    return not _is_fresh(last_success) and any(one.kind != Event.Kind.REJECTED for one in streak)


def _is_fresh(moment: datetime | None) -> bool:
    return moment is not None and clock.since(moment) < RECENTLY
