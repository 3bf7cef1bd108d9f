import functools
import inspect
from collections.abc import Callable
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast
from uuid import UUID

from django_idemmail.exceptions import InvalidIdempotencyKey
from django_idemmail.keys.metadata import stable_metadata

F = TypeVar("F", bound=Callable[..., Any])


@dataclass
class Block:
    """One run through a scope."""

    metadata: dict[str, Any]
    outer: "Block | None"
    seen: dict[UUID, str] = field(default_factory=dict)
    """The content hash of each key that was used in it."""
    uncommitted: dict[UUID, list[UUID]] = field(default_factory=dict)
    """The emails of each such key that a rollback may take back."""


current_block: ContextVar[Block | None] = ContextVar("idemmail_scope", default=None)


class Scope(AbstractContextManager[Any]):
    """A context manager that also decorates a function, sync or async."""

    def __call__(self, function: F) -> F:
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError(
                f"A generator runs after its call: use `with {type(self).__name__}()` in it."
            )

        @functools.wraps(function)
        def scoped(*args: Any, **kwargs: Any) -> Any:
            with self:
                return function(*args, **kwargs)

        @functools.wraps(function)
        async def scoped_async(*args: Any, **kwargs: Any) -> Any:
            with self:
                return await function(*args, **kwargs)

        return cast(F, scoped_async if inspect.iscoroutinefunction(function) else scoped)


class idempotency_scope(Scope):
    """Give all mail that is sent inside a key derived from this metadata.

    Works as a context manager or a decorator. Nested scopes add to the outer one's metadata.
    """

    def __init__(self, /, **metadata: Any) -> None:
        if not metadata:
            raise InvalidIdempotencyKey("idempotency_scope() needs metadata, such as order=1042.")
        self.metadata = stable_metadata(metadata)

    def __enter__(self) -> None:
        outer = current_block.get()
        current_block.set(Block((outer.metadata if outer else {}) | self.metadata, outer))

    def __exit__(self, *exc_info: object) -> None:
        block = current_block.get()
        current_block.set(block.outer if block else None)
