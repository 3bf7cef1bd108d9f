"""`send_options()`: attributes for all mail that is sent inside a block, other apps' too."""

import copy
import weakref
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import timedelta
from difflib import get_close_matches
from typing import Any

from django_idemmail.contexts import DecoratingContext
from django_idemmail.message.capture import ANYMAIL_ATTRIBUTES, OWN_ATTRIBUTES, is_unset
from django_idemmail.signals import SendResult

FOREVER = timedelta(days=2_000_000)
"""As `idempotency_ttl`: the key never expires."""


@dataclass(frozen=True)
class _Run:
    attributes: dict[str, Any]
    results: list[SendResult]
    outer: "_Run | None"


_current: ContextVar[_Run | None] = ContextVar("idemmail_options", default=None)


class send_options(DecoratingContext):
    """Give these attributes to all mail inside that has none of its own by those names.

    Works as a decorator, or as a context manager that yields the list of results.
    """

    def __init__(self, /, **attributes: Any) -> None:
        known = (*OWN_ATTRIBUTES, *ANYMAIL_ATTRIBUTES)
        for name in attributes.keys() - known:
            close = "".join(f" Did you mean {one!r}?" for one in get_close_matches(name, known, 1))
            raise TypeError(f"send_options() has no option {name!r}.{close}")
        self.attributes = attributes

    def __enter__(self) -> list[SendResult]:
        outer = _current.get()
        _current.set(run := _Run((outer.attributes if outer else {}) | self.attributes, [], outer))
        return run.results

    def __exit__(self, *exc_info: object) -> None:
        run = _current.get()
        _current.set(run.outer if run else None)


def with_options(message: Any) -> Any:
    """The message or, inside a block, a copy that has the block's attributes."""
    if (run := _current.get()) is None:
        return message
    message = copy.copy(message)
    for name, value in run.attributes.items():
        if (own := getattr(message, name, None)) is None or is_unset(own):
            setattr(message, name, value)
    return message


class Receipt:
    """Where one message's result goes, now and again after a commit."""

    def __init__(self, message: Any) -> None:
        self._message = weakref.ref(message)  # A long transaction must not keep them all.
        self._places: list[list[Any]] = []
        run = _current.get()
        while run:
            self._places.append([run.results, None])
            run = run.outer

    def report(self, result: SendResult) -> None:
        if (message := self._message()) is not None:
            message.idemmail_status = result
        for place in self._places:
            results, position = place
            if position is None or position >= len(results):
                place[1] = len(results)
                results.append(result)
            else:
                results[position] = result
