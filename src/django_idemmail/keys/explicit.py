"""The key that a caller wrote out."""

import re
from typing import Any
from uuid import UUID

from django.core.mail import EmailMessage
from django.utils.functional import Promise

from django_idemmail.exceptions import InvalidIdempotencyKey
from django_idemmail.message.capture import KEY_HEADER

MAX_LENGTH = 256
_FORBIDDEN = re.compile(r"[^A-Za-z0-9_-]")


def validate(key: Any) -> str:
    if not isinstance(key, str | UUID | Promise):
        problem = f"this one is of type {type(key).__name__}, not text or a UUID"
    elif not 0 < len(text := str(key)) <= MAX_LENGTH:
        problem = f"this one has {len(text)}"
    elif forbidden := _FORBIDDEN.search(text):
        problem = f"this one contains {forbidden[0]!r}"
    else:
        return text
    raise InvalidIdempotencyKey(
        f"An idempotency key is 1 to {MAX_LENGTH} characters from A-Z, a-z, 0-9, '-' and '_'; "
        f"{problem}."
    )


def opted_out(message: EmailMessage) -> bool:
    return getattr(message, "idempotency_key", None) is False


def explicit_key(message: EmailMessage) -> str | None:
    if opted_out(message):
        return None
    given = [value for name, value in message.extra_headers.items() if name.lower() == KEY_HEADER]
    if (attribute := getattr(message, "idempotency_key", None)) is not None:
        given.append(attribute)
    keys = set(map(validate, given))
    if len(keys) > 1:
        raise InvalidIdempotencyKey(
            f"A message has one idempotency key, but this one has {' and '.join(sorted(keys))}."
        )
    return keys.pop() if keys else None
