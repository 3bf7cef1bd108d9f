"""RATE_LIMIT: a refusal that is made here, without asking a service."""

import logging
import time

from django.core.cache import caches

from django_idemmail.conf import Rate, config
from django_idemmail.exceptions import RateLimitExceeded, is_interruption

logger = logging.getLogger("django_idemmail")


def check_rate_limit() -> None:
    if (rate := config().rate_limit) and count_in_window("sends", rate) > rate.limit:
        error = RateLimitExceeded(
            f"The email was not sent: RATE_LIMIT allows {rate.limit} in {rate.period} seconds."
        )
        error.retry_after = rate.period - time.time() % rate.period
        raise error


def count_in_window(name: str, rate: Rate, amount: int = 1) -> int:
    """Count so many more in the current window. A cache that is down limits nothing."""
    cache = caches[config().cache]
    key = f"idemmail:rate:{name}:{rate.period}:{int(time.time() // rate.period)}"
    try:
        return amount if cache.add(key, amount, rate.period + 1) else cache.incr(key, amount) or 0
    except Exception as error:  # Each cache backend has errors of its own.
        if is_interruption(error):
            raise
        logger.warning("The rate counter is unavailable: %s", type(error).__name__)
        return 0
