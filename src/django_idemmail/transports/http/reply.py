import json
import math
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from django.utils.http import parse_http_date_safe


@dataclass(frozen=True, slots=True, repr=False)  # No repr: a service may echo the API key.
class Reply:
    status: int
    data: dict[str, Any] = field(default_factory=dict)
    """The body, if it is a JSON object."""
    retry_after: float | None = None
    form: str = ""
    """What the body is, for when it is not the service's own. Its text may quote the email."""

    @classmethod
    def read(cls, status: int, headers: Mapping[str, str], body: bytes) -> Self:
        try:
            data = json.loads(body)
        except (ValueError, RecursionError):
            data = None
        media_type = headers.get("Content-Type", "").partition(";")[0] or "no stated type"
        form = f"{len(body)} bytes of {media_type}" if body else "an empty body"
        retry_after = seconds_to_wait(headers.get("Retry-After"))
        return cls(status, data if isinstance(data, dict) else {}, retry_after, form)


def seconds_to_wait(value: Any) -> float | None:
    """From a number of seconds or an HTTP date; None if it is neither."""
    try:
        seconds = float(str(value))
    except ValueError:
        if (moment := parse_http_date_safe(str(value))) is None:
            return None
        seconds = moment - time.time()
    return max(seconds, 0) if math.isfinite(seconds) else None
