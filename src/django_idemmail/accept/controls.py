"""The attributes by which a caller says when, how and about what a message is sent.

A value of another kind is taken for another package's attribute of the same name, and left alone.
"""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta
from typing import Any, Self

from django.conf import settings
from django.db.models import Model
from django.utils import timezone
from django.utils.functional import Promise

from django_idemmail import clock
from django_idemmail.delivery.services import Route
from django_idemmail.exceptions import InvalidOption
from django_idemmail.message.content import Content
from django_idemmail.message.credentials import is_credential
from django_idemmail.models import Priority
from django_idemmail.models.email import INDEXED_TEXT_LENGTH, about_text
from django_idemmail.models.fields import storable
from django_idemmail.options import FOREVER

MOST_TAGS = 100
_LONGEST_META_VALUE = 2000
_LOOKS_LIKE_A_DATE = re.compile(r"\s*\d+[-./]\d+[-./]\d+")


@dataclass(slots=True)
class Controls:
    route: Route
    send_at: datetime | None = None
    """Only if the email is to wait here."""
    keeps_send_at: bool = False
    """The service is given `send_at`, and does the waiting."""
    through: list[str] = field(default_factory=list)
    tags: list[str] = field(default_factory=list)
    columns: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def read(cls, message: Any, route: Route, batch_size: int) -> Self:
        """Raises `InvalidOption`, which names the attribute and the cause."""
        through = _through(getattr(message, "send_through", None), route)
        controls = cls(route.through(through), through=through, tags=_tags(message))
        controls.keeps_send_at = controls.route.services[0].supports.scheduling
        send_at = _send_at(getattr(message, "send_at", None), lenient=controls.keeps_send_at)
        send_by = _send_by(getattr(message, "send_by", None))
        if send_at and send_by and send_by < send_at:
            raise InvalidOption(f"send_by ({send_by}) is before send_at ({send_at}).")
        if send_at and not controls.keeps_send_at and clock.since(send_at) < 0:
            controls.send_at = send_at
        controls.columns = {
            "send_by": send_by,
            "priority": _priority(getattr(message, "send_priority", None), batch_size),
            "key_ttl": _ttl(getattr(message, "idempotency_ttl", None)),
            "about": _about(getattr(message, "about", None)),
            "meta": _meta(getattr(message, "metadata", None)),
        }
        return controls

    def remove_from(self, content: Content) -> None:
        """What has been read here is no business of a wrapped backend's, nor part of a key."""
        ours = {"send_through": self.through, **self.columns}
        for name in filter(ours.get, ("send_through", "send_by", "about")):
            content.extras.pop(name, None)
            content.opaque.pop(name, None)
        if isinstance(content.extras.get("send_priority"), str):
            del content.extras["send_priority"]

    @property
    def identity(self) -> str:
        """Two messages that differ in this are no repeat, whatever their content."""
        if not (self.through or self.columns["about"]):
            return ""
        return json.dumps([self.through, self.columns["about"]])


def _through(value: Any, route: Route) -> list[str]:
    names = [value] if isinstance(value, str) else value
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        return []
    for name in names:
        if not route.called(name):
            known = ", ".join(repr(service.name) for service in route.services)
            raise InvalidOption(f"send_through names {name!r}, which is no service. Use {known}.")
    return list(dict.fromkeys(names))


def _priority(value: Any, batch_size: int) -> str:
    if not isinstance(value, str):
        return Priority.for_batch(batch_size)
    if (name := value.strip().lower()) not in Priority.values:
        raise InvalidOption(f"send_priority is {value!r}. Use 'high', 'normal' or 'low'.")
    return name


def _ttl(value: Any) -> float | None:
    if value is None:
        return None
    seconds = value.total_seconds() if isinstance(value, timedelta) else value
    if type(seconds) not in (int, float) or not seconds > 0:
        raise InvalidOption(
            f"idempotency_ttl is {value!r}. Use a timedelta or seconds above zero, or FOREVER."
        )
    return float(min(seconds, FOREVER.total_seconds()))


def _about(value: Any) -> str | None:
    if not isinstance(value, Model):
        return None
    if value.pk is None or value._state.adding:
        raise InvalidOption(f"about is a {type(value).__name__} that has not been saved.")
    return about_text(value)


def _tags(message: Any) -> list[str]:
    given = getattr(message, "tags", None)
    if not isinstance(given, list | tuple):
        return []
    texts = (str(tag) for tag in given[:MOST_TAGS] if isinstance(tag, str | int | Promise))
    return list(dict.fromkeys(storable(text[:INDEXED_TEXT_LENGTH]) for text in texts))


def _meta(value: Any) -> dict[str, str] | None:
    """As text, like the API's."""
    if not isinstance(value, Mapping):
        return None
    entries = [(str(name), item) for name, item in list(value.items())[:MOST_TAGS]]
    return {
        storable(name[:INDEXED_TEXT_LENGTH]): storable(str(item)[:_LONGEST_META_VALUE])
        for name, item in entries
        if item is not None and not is_credential(name)
    } or None


def _send_at(value: Any, *, lenient: bool) -> datetime | None:
    """In any of Anymail's forms. What a service schedules itself is for that service to judge."""
    if isinstance(value, timedelta):
        raise InvalidOption(f"send_at is {value!r}, not a time. Add it to timezone.now().")
    try:
        if type(value) in (int, float):
            return _from_timestamp("send_at", value)
        return _moment("send_at", value) if isinstance(value, str | date) else None
    except InvalidOption:
        if lenient:
            return None
        raise


def _send_by(value: Any) -> datetime | None:
    # Text may well say by whom.
    if isinstance(value, date) or (isinstance(value, str) and _LOOKS_LIKE_A_DATE.match(value)):
        return _moment("send_by", value)
    if isinstance(value, timedelta):
        return _from_timestamp("send_by", clock.now().timestamp() + value.total_seconds())
    return None


def _moment(name: str, value: str | date) -> datetime:
    if isinstance(value, str):
        try:
            value = datetime.fromisoformat(value.strip().upper())
        except ValueError:
            raise InvalidOption(f"{name} is {value!r}, which is not an ISO 8601 time.") from None
    if not isinstance(value, datetime):  # A day begins at midnight where the site is.
        value = datetime.combine(value, time.min, timezone.get_current_timezone())
    if value.utcoffset() is None and settings.USE_TZ:
        raise InvalidOption(f"{name} is {value}, which has no time zone. Use timezone.now().")
    if not 1970 <= value.year < 9000:
        raise InvalidOption(f"{name} is {value}, which is out of range.")
    return _from_timestamp(name, value.timestamp())


def _from_timestamp(name: str, seconds: float) -> datetime:
    try:
        return datetime.fromtimestamp(seconds, UTC if settings.USE_TZ else None)
    except (ValueError, OverflowError, OSError):
        raise InvalidOption(f"{name} is {seconds}, which is no time in seconds.") from None
