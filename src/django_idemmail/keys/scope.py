from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any
from uuid import UUID

from django_idemmail.contexts import DecoratingContext
from django_idemmail.exceptions import InvalidIdempotencyKey
from django_idemmail.keys.metadata import stable_metadata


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


class idempotency_scope(DecoratingContext):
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
