"""What a list can be filtered by. Each kind of field turns a condition and a value into a `Q`."""

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from typing import Any, ClassVar

from django.conf import settings
from django.db.models import Case, Exists, F, OuterRef, Q, When

from django_idemmail.api import wire
from django_idemmail.api.errors import ApiError, Cause
from django_idemmail.message.address_lists import check_one_line
from django_idemmail.message.addresses import mailbox
from django_idemmail.models import Email, FurtherRecipient

_LONGEST_VALUE = 998
_TEXT_LOOKUPS = {
    "exact": ("iexact", "^{}$"),
    "contains": ("icontains", "{}"),
    "starts_with": ("istartswith", "^{}"),
    "ends_with": ("iendswith", "{}$"),
}


class Filter:
    conditions: ClassVar[tuple[str, ...]] = ("exact", "not_exact")

    def __init__(self, column: str) -> None:
        self.column = column

    @property
    def ordering(self) -> Any:
        """None if rows cannot be sorted by it."""
        return F(self.column)

    def asked_for(self, parameter: str, condition: str, value: str) -> Q:
        """A refusal names `parameter`."""
        try:
            if len(value) > _LONGEST_VALUE:
                raise ValueError(f"A value may have {_LONGEST_VALUE} characters.")
            return self._matching(condition, check_one_line(value))
        except ValueError as error:
            raise ApiError(Cause.INVALID, f"{parameter[:100]}: {error}") from None

    def _matching(self, condition: str, value: str) -> Q:
        if condition not in self.conditions:
            raise ValueError(f"Use one of the conditions {', '.join(self.conditions)}.")
        if condition.startswith("not_"):
            return ~self._matching(condition.removeprefix("not_"), value)
        if condition == "empty":
            if value not in ("", "1", "true"):
                raise ValueError("This condition takes no value.")
            return self.empty()
        if not (value := value.strip()):
            raise ValueError("This condition needs a value.")
        return self.compared(condition, value)

    def empty(self) -> Q:
        return Q(**{f"{self.column}__isnull": True})

    def compared(self, condition: str, value: str) -> Q:
        """Raises ValueError for a value that does not fit."""
        raise NotImplementedError


class Text(Filter):
    conditions = (*_TEXT_LOOKUPS, "not_exact", "not_contains", "empty", "not_empty")

    def empty(self) -> Q:
        return Q(**{self.column: ""})

    def compared(self, condition: str, value: str) -> Q:
        lookup, pattern = _TEXT_LOOKUPS[condition]
        if not value.isascii():  # SQLite's LIKE knows the case of ASCII letters only.
            lookup, value = "iregex", pattern.format(re.escape(value))
        return Q(**{f"{self.column}__{lookup}": value})


class Address(Text):
    """Takes an address with a display name too, or with a "+" that the URL made a space."""

    def compared(self, condition: str, value: str) -> Q:
        forms = {value}
        for written in (value, value.replace(" ", "+")) if "@" in value else ():
            with suppress(ValueError):
                forms.add(mailbox(written))
        return Q(*(self.having(condition, form) for form in sorted(forms)), _connector=Q.OR)

    def having(self, condition: str, address: str) -> Q:
        return super().compared(condition, address)


class Sender(Address):
    """Its column may hold a display name, with the address in angle brackets."""

    def having(self, condition: str, address: str) -> Q:
        inside = {
            "exact": ("ends_with", f"<{address}>"),
            "starts_with": ("contains", f"<{address}"),
            "ends_with": ("ends_with", f"{address}>"),
        }
        found = super().having(condition, address)
        return found | super().having(*inside[condition]) if condition in inside else found


class Mailbox(Address):
    """Its column holds a bare address in lower case, so an exact match can use an index."""

    def having(self, condition: str, address: str) -> Q:
        return Q(**{f"{self.column}__{condition.replace('_', '')}": address.lower()})


class Recipient(Mailbox):
    """Any address in to, cc or bcc."""

    def __init__(self) -> None:
        super().__init__("recipient")

    def having(self, condition: str, address: str) -> Q:
        if condition == "exact":
            with suppress(ValueError):  # History's own lookup takes only a valid address.
                return Q(pk__in=Email.objects.to(address).values("pk"))
        further = FurtherRecipient.objects.filter(Mailbox("address").having(condition, address))
        first = super().having(condition, address)
        return first | Q(Exists(further.filter(email_id=OuterRef("pk"))))


class Time(Filter):
    """A date stands for its whole day, in UTC."""

    conditions = ("exact", "before", "after", "gt", "gte", "lt", "lte", "empty", "not_empty")

    def compared(self, condition: str, value: str) -> Q:
        start, end = _span(value)
        bounds = {
            "exact": {"gte": start, "lt": end},
            "before": {"lt": start},
            "after": {"gt": start},
            "gt": {"gte": end},
            "gte": {"gte": start},
            "lt": {"lt": start},
            "lte": {"lt": end},
        }[condition]
        return Q(**{f"{self.column}__{lookup}": moment for lookup, moment in bounds.items()})


def _span(text: str) -> tuple[datetime, datetime]:
    # An unescaped "+02:00" arrives as " 02:00".
    written = text[:11].upper() + text[11:].upper().replace(" ", "+")
    try:
        start, length = datetime.fromisoformat(written), timedelta(microseconds=1)
    except ValueError:
        start = datetime.min
    if not 1970 <= start.year < 2200:
        raise ValueError(
            f"{text[:100]!r} is not an ISO 8601 date or time from 1970 to 2199, such as "
            "2030-01-31 or 2030-01-31T09:00:00Z."
        )
    with suppress(ValueError):
        start, length = datetime.combine(date.fromisoformat(written), time()), timedelta(days=1)
    # PostgreSQL refuses an offset of 16 hours or more.
    start = start.replace(tzinfo=start.tzinfo or UTC).astimezone(UTC)
    end = start + length
    if settings.USE_TZ:
        return start, end
    return datetime.fromtimestamp(start.timestamp()), datetime.fromtimestamp(end.timestamp())


class Choice(Filter):
    def __init__(self, choices: Mapping[str, Q]) -> None:
        self.choices = choices

    @property
    def ordering(self) -> Any:
        ranked = enumerate(sorted(self.choices))
        return Case(*(When(self.choices[name], then=rank) for rank, name in ranked), default=-1)

    def compared(self, condition: str, value: str) -> Q:
        if value.lower() not in self.choices:
            raise ValueError(f"Use one of {', '.join(self.choices)}.")
        return self.choices[value.lower()]


class Id(Filter):
    conditions: ClassVar[tuple[str, ...]] = ("exact", "not_exact", "empty", "not_empty")

    def __init__(self, column: str, prefix: str) -> None:
        self.column, self.prefix = column, prefix

    def compared(self, condition: str, value: str) -> Q:
        if not (pk := wire.uuid_in(value, self.prefix)):
            raise ValueError(f"Use an id that starts with {self.prefix}_.")
        return Q(**{self.column: pk})
