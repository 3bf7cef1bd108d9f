"""Points in time, in the form that the project's USE_TZ asks for."""

import time
from datetime import UTC, datetime

from django.conf import settings

MINUTE = 60
HOUR = 60 * MINUTE
DAY = 24 * HOUR
HOSTS_DIFFER_BY = 5
"""Seconds to allow where one host judges a time that another wrote."""


def after(seconds: float) -> datetime:
    """The time in so many real seconds: adding a timedelta to local time would follow DST."""
    return at(time.time() + seconds)


def at(timestamp: float) -> datetime:
    return datetime.fromtimestamp(timestamp, UTC if settings.USE_TZ else None)


def now() -> datetime:
    return after(0)


def since(moment: datetime) -> float:
    """Real seconds from `moment` until now; negative for the future."""
    return time.time() - moment.timestamp()
