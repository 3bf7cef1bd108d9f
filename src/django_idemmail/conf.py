"""The `IDEMMAIL` setting: parsed once, and again whenever a test overrides it."""

import difflib
import math
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, fields
from datetime import timedelta
from functools import cache
from typing import Any

from django.conf import settings
from django.core.signals import setting_changed
from django.dispatch import receiver
from django.utils.encoding import punycode
from django.utils.module_loading import import_string

from django_idemmail.clock import DAY, HOUR, MINUTE
from django_idemmail.exceptions import ConfigurationError

DELIVERY_MODES = ("inline", "background", "worker", "celery", "tasks")
_PERIODS = {"second": 1, "minute": MINUTE, "hour": HOUR, "day": DAY}


@dataclass(frozen=True)
class Retry:
    retries: int = 3
    base_delay: float = 0.3
    max_delay: float = 10


@dataclass(frozen=True)
class Rate:
    limit: int
    period: int


# Each parser raises ValueError with what to write instead.


def _duration(value: Any) -> float:
    seconds = value.total_seconds() if isinstance(value, timedelta) else value
    if type(seconds) not in (int, float) or not 0 <= seconds <= 36500 * DAY:
        raise ValueError("Use a number of seconds or a timedelta, from zero to 100 years.")
    return float(seconds)


def _positive_duration(value: Any) -> float:
    if not (seconds := _duration(value)):
        raise ValueError("Use a duration above zero.")
    return seconds


def duration_option(name: str, value: Any, *, may_be_zero: bool = False) -> float:
    """A duration among a service's options."""
    try:
        return _duration(value) if may_be_zero else _positive_duration(value)
    except ValueError as error:
        raise ConfigurationError(f"{name} has a wrong value, {value!r}. {error}") from None


def _lock_timeout(value: Any) -> float:
    if (seconds := _positive_duration(value)) > 15 * MINUTE:
        raise ValueError("Use at most 15 minutes.")
    return seconds


def _whole_number(value: Any, least: int = 1) -> int:
    if type(value) is not int or value < least:
        raise ValueError(f"Use a whole number, {least} or more.")
    return value


def _delivery(value: Any) -> str:
    if value not in DELIVERY_MODES:
        raise ValueError(f"Use one of {', '.join(map(repr, DELIVERY_MODES))}.")
    return str(value)


def parse_retry(value: Any) -> Retry:
    if isinstance(value, bool):
        return Retry() if value else Retry(retries=0)
    defaults = vars(Retry())
    if not isinstance(value, Mapping) or not set(value) <= set(defaults):
        raise ValueError("Use False, or a dict with 'retries', 'base_delay' and 'max_delay'.")
    given = {**defaults, **value}
    return Retry(
        _whole_number(given["retries"], least=0),
        _duration(given["base_delay"]),
        _duration(given["max_delay"]),
    )


def _services(value: Any) -> tuple[str | Mapping[str, Any], ...]:
    def well_formed(entry: Any) -> bool:
        return isinstance(entry, str) or (
            isinstance(entry, Mapping)
            and set(entry) <= {"BACKEND", "OPTIONS", "NAME", "KEY_HEADER", "PACE"}
            and isinstance(entry.get("BACKEND"), str)
            and (
                isinstance(options := entry.get("OPTIONS", {}), Mapping | str) or callable(options)
            )
            and isinstance(entry.get("NAME", ""), str)
            and len(entry.get("NAME", "")) <= 50
        )

    if not isinstance(value, list | tuple) or not value or not all(map(well_formed, value)):
        raise ValueError(
            "Use a list of one or more services, each a MAILERS alias or a dict with 'BACKEND' "
            "and, optionally, 'OPTIONS', 'KEY_HEADER', 'PACE' and a 'NAME' of up to 50 characters."
        )
    return tuple(entry if isinstance(entry, str) else _service(entry) for entry in value)


def _service(given: Mapping[str, Any]) -> dict[str, Any]:
    entry = dict(given)
    if isinstance(entry.get("OPTIONS"), str):
        entry["OPTIONS"] = _function(entry["OPTIONS"])
    if entry.get("PACE") is not None:
        try:
            entry["PACE"] = _rate(entry["PACE"])
        except ValueError as error:
            raise ValueError(f"'PACE' is {entry['PACE']!r}. {error}") from None
    return entry


def _address(value: Any) -> str:
    if not isinstance(value, str) or not re.fullmatch(r"[^\s@<>,;]+@[^\s@<>,;]+", value.strip()):
        raise ValueError("Use one address with no name, such as 'staging@example.com', or None.")
    return value.strip()


def _workspace(value: Any) -> str | Callable[[], str]:
    return value if callable(value) else workspace_name(value)


def workspace_name(value: Any) -> str:
    if not isinstance(value, str) or not 0 < len(value.strip()) <= 100:
        raise ValueError("Use a workspace's name, of 1 to 100 characters, or a function for it.")
    return value.strip()


def _cache_alias(value: Any) -> str:
    if not isinstance(value, str) or value not in settings.CACHES:
        raise ValueError(f"Use an alias from CACHES: {', '.join(map(repr, settings.CACHES))}.")
    return value


def _function(value: Any) -> Callable[..., Any]:
    try:
        function = import_string(value) if isinstance(value, str) else value
    except ImportError as error:
        raise ValueError(f"Use a dotted path that can be imported: {error}.") from error
    if not callable(function):
        raise ValueError("Use a function, or the dotted path to one.")
    return function


def _block_list(value: Any) -> frozenset[str]:
    def normalise(entry: Any) -> str:
        match = isinstance(entry, str) and re.fullmatch(
            r"(?:([^\s@<>,*]+)@|\*?[@.])?([^\s@<>,*]+?)\.?", entry.strip().lower()
        )
        if not match:
            raise ValueError(f"{entry!r} is neither an address nor a domain.")
        return f"{match[1]}@{punycode(match[2])}" if match[1] else punycode(match[2])

    if not isinstance(value, list | tuple | set | frozenset):
        raise ValueError("Use a list, such as ['ann@example.com', 'example.org'].")
    return frozenset(map(normalise, value))


def _rate(value: Any) -> Rate:
    if match := re.fullmatch(r"\s*([1-9]\d*)\s*/\s*([a-z]+)\s*", str(value).lower()):
        for unit, period in _PERIODS.items():
            if unit.startswith(match[2]):
                return Rate(int(match[1]), period)
    raise ValueError("Use emails per second, minute, hour or day, such as '100/minute'.")


def _suppress_on(value: Any) -> frozenset[str]:
    given = [value] if isinstance(value, str) else value
    listed = isinstance(given, list | tuple | set | frozenset)
    if not listed or any(word not in ("bounced", "complained") for word in given):
        raise ValueError("Use a list of 'bounced', 'complained' or both.")
    return frozenset(given)


def _secrets(value: Any) -> tuple[str, ...]:
    given = [value] if isinstance(value, str) else value
    if not isinstance(given, list | tuple) or not all(isinstance(one, str) for one in given):
        raise ValueError("Use the webhook's secret, which starts with whsec_, or a list of them.")
    return tuple(filter(None, map(str.strip, given)))  # An empty one would let anybody sign.


def _setting(default: Any, parse: Callable[[Any], Any]) -> Any:
    return field(default=default, metadata={"parse": parse})


@dataclass(frozen=True, repr=False)  # No repr: services hold passwords.
class Config:
    """Durations are in seconds."""

    services: tuple[str | Mapping[str, Any], ...] | None = _setting(None, _services)
    delivery: str = _setting("inline", _delivery)
    key_ttl: float = _setting(DAY, _positive_duration)
    content_window: float = _setting(MINUTE, _duration)
    # Outlasts one attempt at the default timeouts; it is renewed before every retry.
    lock_timeout: float = _setting(5 * MINUTE, _lock_timeout)
    retry: Retry = _setting(Retry(), parse_retry)
    timeout: float = _setting(15, _positive_duration)
    connections: int = _setting(5, _whole_number)
    keep_content: float = _setting(0, _duration)
    keep_history: float = _setting(30 * DAY, _duration)
    workspace: str | Callable[[], str] | None = _setting(None, _workspace)
    cache: str = _setting("default", _cache_alias)
    key_function: Callable[..., Any] | None = _setting(None, _function)
    account_function: Callable[..., Any] | None = _setting(None, _function)
    block_list: frozenset[str] | None = _setting(None, _block_list)
    rate_limit: Rate | None = _setting(None, _rate)
    suppress_on: frozenset[str] = _setting(frozenset(), _suppress_on)
    emailit_webhook_secret: tuple[str, ...] | None = _setting(None, _secrets)
    redirect_to: str | None = _setting(None, _address)


@dataclass(frozen=True)
class Problem:
    message: str
    hint: str
    unknown_name: bool = False


def _parse() -> tuple[Config, list[Problem]]:
    given = getattr(settings, "IDEMMAIL", {})
    if not isinstance(given, Mapping):
        return Config(), [Problem("IDEMMAIL is not a dict.", "Use IDEMMAIL = {'NAME': value}.")]
    known = {setting.name.upper(): setting for setting in fields(Config)}
    values: dict[str, Any] = {}
    found = []
    for name, value in given.items():
        if (setting := known.get(name)) is None:
            close = difflib.get_close_matches(str(name).upper(), known, n=1)
            hint = f"Did you mean {close[0]!r}?" if close else f"Use one of {', '.join(known)}."
            found.append(Problem(f"IDEMMAIL has no setting {name!r}.", hint, unknown_name=True))
        elif value is not None or setting.default is not None:
            try:
                values[setting.name] = setting.metadata["parse"](value)
            except ValueError as error:
                found.append(Problem(f"IDEMMAIL[{name!r}] has a wrong value.", str(error)))
    key_ttl = values.get("key_ttl", Config.key_ttl)
    long_enough = max(Config.keep_history, key_ttl, values.get("keep_content", 0))
    if values.setdefault("keep_history", long_enough) < key_ttl:
        hint = f"A replay needs its original: use at least {math.ceil(key_ttl)} seconds."
        found.append(Problem("IDEMMAIL['KEEP_HISTORY'] is shorter than KEY_TTL.", hint))
    return Config(**values), found


def problems() -> Iterator[Problem]:
    return iter(_parse()[1])


@cache
def config() -> Config:
    parsed, found = _parse()
    if found:
        raise ConfigurationError(f"{found[0].message} {found[0].hint}")
    return parsed


@receiver(setting_changed)
def _forget(**kwargs: Any) -> None:
    config.cache_clear()
