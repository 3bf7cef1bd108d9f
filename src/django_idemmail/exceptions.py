"""Everything that this package raises. All of it survives pickling."""

import inspect
import pickle
import signal
import sys
import traceback
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, Self

from django.core.exceptions import ImproperlyConfigured


class IdemmailError(Exception):
    """The root of this package's errors."""


class ConfigurationError(IdemmailError, ImproperlyConfigured):
    """A setting is wrong. `fail_silently` never hides this."""


class IdempotencyError(IdemmailError):
    """The message was not sent because of its key."""


class InvalidIdempotencyKey(IdempotencyError, ValueError):
    """The key, or the metadata that it is derived from, breaks a rule."""


class IdempotencyConflict(IdempotencyError):
    """The key already stands for a different email."""


class IdempotencyInProgress(IdempotencyError):
    """Another process is sending under this key. Try again later."""


class IdempotencyUnavailable(IdempotencyError):
    """The key store cannot be reached. Try again later with the same key."""


class DeliveryError(IdemmailError):
    """A service did not confirm that it took the email."""

    _summary: str | None = None

    @classmethod
    def wrapping(cls, original: BaseException, summary: str) -> Self:
        """An error that is also of the original's class, so existing handlers still match."""
        attributes = {**vars(original), "_summary": summary}
        attributes.pop("__notes__", None)
        if isinstance(original, OSError):
            attributes.update(errno=original.errno, strerror=original.strerror)
        error: Self = _combine(cls, _foreign_bases(type(original)), original.args, attributes)
        error.__cause__ = original
        return error

    def __str__(self) -> str:
        return self._summary or super().__str__()

    def __reduce__(self) -> tuple[Any, ...]:
        own, *foreign = _importable(type(self))
        attributes = {name: value for name, value in vars(self).items() if _picklable(value)}
        if isinstance(self, OSError):
            attributes.update(errno=self.errno, strerror=self.strerror)
        args = tuple(arg if _picklable(arg) else repr(arg) for arg in self.args)
        return _combine, (own, tuple(foreign), args, attributes)


class DeliveryFailed(DeliveryError):
    """The email certainly did not go out. Its key is free for another try."""


class DeliveryUnknown(DeliveryError):
    """The email may have gone out. Its key is kept, so a repeat sends nothing."""


class RecipientBlocked(DeliveryFailed):
    """A recipient is on `BLOCK_LIST`, or all of them are suppressed."""


class RateLimitExceeded(DeliveryFailed):
    """`RATE_LIMIT` is used up for the next `retry_after` seconds."""

    retry_after: float = 0


class InvalidOption(IdemmailError, ValueError):
    """An attribute such as `send_at` or `send_priority` has a value that cannot be used."""


class UnsupportedMessage(IdemmailError, ValueError):
    """The service cannot carry some part of this message."""


class ProviderError(IdemmailError):
    """An HTTP service's answer, other than that it took the email. Part of a `DeliveryError`."""

    status_code = 0
    code = ""
    message = ""
    retry_after: float | None = None


def causes(error: BaseException, *, since: BaseException | None = None) -> Iterator[BaseException]:
    """`error` and what led to it, back to but not including `since`.

    `since` is the error that the caller was already handling, which says nothing of this email.
    """
    seen = set()
    link: BaseException | None = error
    while link is not None and link is not since and id(link) not in seen:
        seen.add(id(link))
        yield link
        link = link.__cause__ or link.__context__


def is_interruption(error: BaseException) -> bool:
    """Whether it was thrown in from outside to stop the work, as by a task's time limit."""
    # Celery's, RQ's and Huey's. Those of Dramatiq and django-q2 are no `Exception`.
    time_limits = ("SoftTimeLimitExceeded", "JobTimeoutException", "TaskTimeout")
    if not isinstance(error, Exception) or type(error).__name__ in time_limits:
        return True
    # A project's own time limit is known by the signal handler that raised it.
    handlers = filter(callable, map(signal.getsignal, signal.Signals))
    codes = {getattr(inspect.unwrap(handler), "__code__", None) for handler in handlers}
    return any(frame.f_code in codes for frame, _ in traceback.walk_tb(error.__traceback__))


def raise_first(errors: Sequence[Exception], *, fail_silently: bool) -> None:
    """End a batch. `fail_silently` hides what an outage causes, never a mistake of the caller's."""
    outages = (DeliveryError, IdempotencyInProgress, IdempotencyUnavailable)
    mistakes = [
        error
        for error in errors
        if isinstance(error, ImproperlyConfigured) or not isinstance(error, outages)
    ]
    if not (raised := mistakes if mistakes or fail_silently else errors):
        return
    if len(errors) > 1:
        raised[0].add_note(f"{len(errors)} messages of this batch met an error.")
    raise raised[0]


@lru_cache(maxsize=256)
def _combined_class(own: type, foreign: tuple[type, ...]) -> type:
    return type(own.__name__, (own, *foreign), {"__module__": __name__}) if foreign else own


def _combine(
    own: type, foreign: tuple[type, ...], args: tuple[Any, ...], attributes: dict[str, Any]
) -> Any:
    # The foreign constructor's signature is unknown, so it is bypassed.
    try:
        combined: Any = _combined_class(own, foreign)
        error = combined.__new__(combined)
    except TypeError:  # The class cannot be extended, or needs arguments even for __new__.
        error = Exception.__new__(own)
    error.args = args
    for name, value in attributes.items():
        setattr(error, name, value)
    return error


def _foreign_bases(cls: type) -> tuple[type, ...]:
    """`cls`, less any delivery error in it: an email is failed or unknown, never both."""
    if issubclass(cls, DeliveryError):
        return tuple(base for parent in cls.__bases__ for base in _foreign_bases(parent))
    return () if issubclass(IdemmailError, cls) else (cls,)


def _importable(cls: type) -> list[type]:
    """`cls` if pickle can find it by name, or else its nearest ancestors that it can."""
    if getattr(sys.modules.get(cls.__module__), cls.__qualname__, None) is cls:
        return [] if issubclass(IdemmailError, cls) else [cls]
    return [base for parent in cls.__bases__ for base in _importable(parent)]


def _picklable(value: object) -> bool:
    try:
        pickle.loads(pickle.dumps(value))
    except Exception:
        return False
    return True
