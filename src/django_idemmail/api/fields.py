"""The fields of requests. None depends on the project's REST_FRAMEWORK setting."""

import base64
import difflib
import re
import reprlib
from collections.abc import Callable, Container, Iterator, Mapping
from datetime import UTC, datetime
from functools import cache
from typing import Any

from django.conf import settings
from django.core.exceptions import ValidationError as DjangoValidationError
from django.http import QueryDict
from rest_framework import serializers
from rest_framework.settings import api_settings

from django_idemmail.api.errors import ApiError, Cause
from django_idemmail.message import address_lists

NO_TRACKING = "Opens and clicks are not tracked here. Leave this out, or switch it off."

_MOST_PROBLEMS = 20
_MOST_FIELDS = 100
_MEDIA_TYPE = re.compile(r"(?!multipart/)[\w.+-]+/[\w.+-]+\s*(;.*)?", re.ASCII | re.IGNORECASE)
_URL_SAFE_OR_WRAPPED = bytes.maketrans(b"-_", b"+/"), b" \t\r\n"


def _checked(check: Callable[[str], Any], text: str) -> Any:
    try:
        return check(text)
    except ValueError as error:
        raise serializers.ValidationError(str(error)) from None


class Text(serializers.CharField):
    """Kept as it is. The body's reader has checked its characters, and far faster than DRF."""

    def __init__(self, **options: Any) -> None:
        options.setdefault("allow_blank", options.get("required") is False)
        super().__init__(trim_whitespace=False, **options)
        self.validators = [check for check in self.validators if hasattr(check, "limit_value")]


class Line(Text):
    def __init__(self, **options: Any) -> None:
        super().__init__(**{"max_length": 998, **options})

    def to_internal_value(self, data: Any) -> Any:
        return _checked(address_lists.check_one_line, super().to_internal_value(data))


class Prose(Text):
    """Text that is expanded before it is sent, and so has a lower limit than a message."""

    def __init__(self, **options: Any) -> None:
        super().__init__(max_length=2**20, **options)


class Address(Line):
    def to_internal_value(self, data: Any) -> Any:
        return _checked(address_lists.parse_one, super().to_internal_value(data))


class Addresses(serializers.Field):
    """A list, or a string with commas."""

    def to_internal_value(self, data: Any) -> list[str]:
        texts = [data] if isinstance(data, str) else data
        if not isinstance(texts, list) or not all(isinstance(text, str) for text in texts):
            raise serializers.ValidationError("Use an address, or a list of addresses.")
        most = address_lists.MOST_ADDRESSES
        found: list[str] = []
        for text in texts:
            if (
                len(texts) > most
                or len(found := found + _checked(address_lists.parse, text)) > most
            ):
                raise serializers.ValidationError(f"A field may have {most} addresses.")
        return found


class AddressesToFill(Line):
    """A list, or a string with commas, that may hold variables. Its template checks it."""

    def __init__(self, **options: Any) -> None:
        super().__init__(max_length=2000, **options)

    def to_internal_value(self, data: Any) -> Any:
        is_list = isinstance(data, list) and all(isinstance(one, str) for one in data)
        return super().to_internal_value(", ".join(data) if is_list else data)


class MediaType(Line):
    def to_internal_value(self, data: Any) -> Any:
        if not _MEDIA_TYPE.fullmatch(text := super().to_internal_value(data).strip()):
            raise serializers.ValidationError("Use a file's media type, such as application/pdf.")
        return text


class Base64(Text):
    def to_internal_value(self, data: Any) -> Any:
        text = super().to_internal_value(data)
        digits = text.encode().translate(*_URL_SAFE_OR_WRAPPED).rstrip(b"=")
        try:
            return base64.b64decode(digits + b"=" * (-len(digits) % 4), validate=True)
        except ValueError as error:
            raise serializers.ValidationError(f"This is not base64: {error}.") from None


class OneOf(serializers.ChoiceField):
    """Names the choices, where DRF's would quote the value, however long."""

    def to_internal_value(self, data: Any) -> Any:
        if not isinstance(data, str) or (data and data not in self.choices):
            raise serializers.ValidationError(f"Use one of {', '.join(self.choices)}.")
        return super().to_internal_value(data)


class Flag(serializers.BooleanField):
    def to_internal_value(self, data: Any) -> Any:
        # DRF would put the whole of a long text in lower case.
        return super().to_internal_value(data[:10] if isinstance(data, str) else data)


class Time(serializers.DateTimeField):
    def to_internal_value(self, value: Any) -> datetime:
        text = value[:100] if isinstance(value, str) else reprlib.repr(value)
        try:
            moment = datetime.fromisoformat(text.strip().upper())
        except ValueError:
            moment = None
        if moment is None or moment.tzinfo is None or not 1970 <= moment.year < 2200:
            raise serializers.ValidationError(
                f"{text!r} is not an ISO 8601 time with a zone, from 1970 to 2199, "
                "such as 2030-01-31T09:00:00Z."
            )
        return datetime.fromtimestamp(moment.timestamp(), UTC if settings.USE_TZ else None)


class Object(serializers.DictField):
    def to_internal_value(self, data: Any) -> Any:
        if data == []:  # PHP writes an empty object so.
            return {}
        return super().to_internal_value(data)


class Items(serializers.ListField):
    """Counts its items before it reads them."""

    def to_internal_value(self, data: Any) -> Any:
        if isinstance(data, list) and self.max_length and len(data) > self.max_length:
            self.fail("max_length", max_length=self.max_length)
        return super().to_internal_value(data)


class Unsupported(serializers.Field):
    """A field of the protocol that can have no effect here, so it may only be empty or off."""

    def __init__(self, advice: str) -> None:
        super().__init__(required=False)
        self.advice = advice

    def to_internal_value(self, data: Any) -> None:
        if any(data.values()) if isinstance(data, dict) else data:
            raise serializers.ValidationError(self.advice)


class Body(serializers.Serializer):
    """A null is the same as leaving a field out. An unknown field is refused."""

    def get_fields(self) -> dict[str, Any]:
        # A name that is a keyword in Python is declared with a trailing underscore.
        fields = {name.removesuffix("_"): field for name, field in super().get_fields().items()}
        for field in fields.values():
            field.allow_null = not field.required
        return fields

    def to_internal_value(self, data: Any) -> Any:
        if isinstance(data, Mapping):
            data = {name: value for name, value in data.items() if value is not None}
            if len(data) > _MOST_FIELDS:
                raise serializers.ValidationError({"fields": f"There may be {_MOST_FIELDS}."})
            if unknown := [name[:50] for name in data if name not in self.fields]:
                raise serializers.ValidationError({name: self._advice(name) for name in unknown})
        return super().to_internal_value(data)

    def _advice(self, unknown: str) -> str:
        close = difflib.get_close_matches(unknown.lower(), list(self.fields), 1, 0.8)
        return "There is no such field." + (f" Did you mean {close[0]!r}?" if close else "")


@cache
def _shared(body: type[Body]) -> Body:
    """Building a serializer's fields costs more than using them, and they keep no state."""
    return body()


def validated(body: type[Body], data: Any) -> dict[str, Any]:
    try:
        return dict(_shared(body).run_validation(data))
    except serializers.ValidationError as error:
        raise invalid(error) from None


def require(**values: Any) -> None:
    """For fields that may come from the request or from its template."""
    if missing := [name.removesuffix("_") for name, value in values.items() if not value]:
        problems = [f"{name.replace('_', ' ')}: This field is required." for name in missing]
        raise ApiError(Cause.INVALID, *problems)


def single_values(params: QueryDict, skipping: Container[str] = ()) -> dict[str, str]:
    """The parameters of a query string that have a value."""
    found = {}
    for name, values in params.lists():
        if name not in skipping and (distinct := set(values) - {""}):
            if len(distinct) > 1:
                raise ApiError(Cause.INVALID, f"{name[:100]}: Give this parameter once.")
            found[name] = distinct.pop()
    return found


def either(data: Mapping[str, Any], *names: str) -> Any:
    """The value of a field that has several names, or None."""
    given = [name for name in names if data.get(name)]
    if any(data[name] != data[given[0]] for name in given):
        raise ApiError(
            Cause.INVALID, f"{given[-1]}: This is another name for {given[0]}. Give one."
        )
    return data[given[0]] if given else None


def invalid(error: serializers.ValidationError | DjangoValidationError) -> ApiError:
    problems = list(_problems(serializers.as_serializer_error(error), ""))
    return ApiError(Cause.INVALID, *problems[:_MOST_PROBLEMS])


def _problems(detail: Any, path: str) -> Iterator[str]:
    if isinstance(detail, Mapping):
        for name, inner in detail.items():
            step = "" if name == api_settings.NON_FIELD_ERRORS_KEY else str(name)[:100]
            yield from _problems(inner, f"{path}.{step}".strip("."))
    elif isinstance(detail, list):
        for inner in detail:
            yield from _problems(inner, path)
    else:
        yield (f"{path}: {detail}" if path else str(detail))
