"""The deployments that the campaign tries."""

from dataclasses import dataclass
from enum import StrEnum

DATABASES = POSTGRESQL, MARIADB, SQLITE = "postgresql", "mariadb", "sqlite"
DIRECT, BATCH, WORKER = "backend", "backend, in batches", "worker"
TRANSACTION, CELERY = "backend, in transactions", "Celery"
EMAILIT_API, SEND_API, BATCH_API = "POST /v2/emails", "POST /v1/send", "POST /v1/send-batch"


class Sight(StrEnum):
    """What shows that a set-up's faults have reached the code that it is there for."""

    LAPSE = "a lock lapsed past the point of no return"
    REPEAT = "a provider answered a repeat from its key"
    CONFIRMED = "an event ended doubt"
    BACKUP = "a backup took the email"
    OVERTAKEN = "urgent mail passed older mail"
    MIGRATING = "the release was called during the migration"


class Link(StrEnum):
    """How the site reaches its database."""

    PLAIN = "plain"
    PGBOUNCER = "PgBouncer"
    POOL = "Django's pool"
    REPEATABLE_READ = "REPEATABLE READ"


@dataclass(frozen=True)
class Setup:
    name: str
    weight: int
    """Its share of the storms' emails."""
    databases: tuple[str, ...]
    doors: tuple[str, ...] = (DIRECT, WORKER)
    services: tuple[str, ...] = ("smtp",)
    """The primary, then its backup."""
    events: bool = False
    link: Link = Link.PLAIN
    pace: int = 0
    """Emails a second. Mail then has priorities too."""
    real_lapses: bool = False
    upgrade: bool = False
    must_see: tuple[Sight, ...] = (Sight.LAPSE,)


_KEYS, _EVENTS = (Sight.LAPSE, Sight.REPEAT), (Sight.CONFIRMED,)
_ON_THE_CONNECTION = (TRANSACTION, BATCH, WORKER, EMAILIT_API)

SMTP = Setup(
    "Plain SMTP",
    37,
    DATABASES,
    (DIRECT, BATCH, TRANSACTION, WORKER, CELERY, EMAILIT_API, SEND_API, BATCH_API),
)
SETUPS = (
    SMTP,
    Setup("Emailit: keys", 8, (SQLITE, POSTGRESQL), (BATCH, WORKER), ("emailit",), must_see=_KEYS),
    Setup("Resend: keys", 4, (MARIADB,), services=("resend",), must_see=_KEYS),
    Setup("Postmark: no keys", 4, (SQLITE,), services=("postmark",)),
    Setup("Postmark: events", 4, DATABASES, services=("postmark",), events=True, must_see=_EVENTS),
    Setup(
        "Emailit: keys and events",
        2,
        (POSTGRESQL,),
        (BATCH, WORKER),
        ("emailit",),
        events=True,
        must_see=_EVENTS,
    ),
    Setup(
        "Failover: SMTP to Emailit",
        5,
        (POSTGRESQL,),
        (BATCH, WORKER),
        ("smtp", "emailit"),
        must_see=(Sight.BACKUP,),
    ),
    Setup(
        "Failover: Resend to SMTP",
        4,
        (SQLITE,),
        services=("resend", "smtp"),
        must_see=(Sight.BACKUP,),
    ),
    Setup("PgBouncer", 7, (POSTGRESQL,), _ON_THE_CONNECTION, link=Link.PGBOUNCER),
    Setup("Django's pool", 7, (POSTGRESQL,), _ON_THE_CONNECTION, link=Link.POOL),
    Setup(
        "REPEATABLE READ", 9, (POSTGRESQL, MARIADB), _ON_THE_CONNECTION, link=Link.REPEATABLE_READ
    ),
    Setup(
        "Priorities and PACE",
        2,
        (MARIADB, POSTGRESQL),
        (WORKER,),
        pace=50,
        must_see=(Sight.OVERTAKEN,),
    ),
    Setup("Real lock lapses", 4, (POSTGRESQL, SQLITE), real_lapses=True),
    Setup(
        "Upgrade in mid-run",
        3,
        DATABASES,
        (WORKER, BATCH, TRANSACTION),
        upgrade=True,
        must_see=(Sight.MIGRATING,),
    ),
)
