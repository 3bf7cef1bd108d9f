"""Metadata as text that is the same in every process and release."""

import json
from collections.abc import Mapping
from datetime import UTC, date, datetime, time
from decimal import Decimal
from enum import Enum
from typing import Any
from uuid import UUID

from django.utils.functional import Promise

from django_idemmail.exceptions import InvalidIdempotencyKey


def stable_metadata(metadata: Any) -> dict[str, Any]:
    """Scalars become text, so the 1042 of a model and the "1042" of a webhook are one key."""
    if not isinstance(metadata, Mapping):
        raise InvalidIdempotencyKey(
            f"Idempotency metadata must be a dict, not {type(metadata).__name__}."
        )
    return {str(_stable(name, name)): _stable(value, name) for name, value in metadata.items()}


def as_text(value: Any) -> str:
    return json.dumps(value, sort_keys=True, ensure_ascii=False)


def _stable(value: Any, name: Any) -> Any:
    if value is None:
        return None
    if isinstance(value, Enum):
        return _stable(value.value, name)
    if isinstance(value, datetime) and value.utcoffset() is not None:
        value = value.astimezone(UTC)
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, str | int | float | Decimal | UUID | Promise):
        return str(value)
    if isinstance(value, Mapping):
        return stable_metadata(value)
    if isinstance(value, list | tuple):
        return [_stable(item, name) for item in value]
    if isinstance(value, set | frozenset):
        return sorted((_stable(item, name) for item in value), key=as_text)
    raise InvalidIdempotencyKey(
        f"The idempotency metadata {name!r} is of type {type(value).__name__}, which has no "
        "stable text form. Use text, a number, a UUID or a date; for a model, its pk."
    )
