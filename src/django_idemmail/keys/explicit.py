"""The key that a caller wrote out."""

import hashlib
import re
from typing import Any
from uuid import UUID

from django.core.mail import EmailMessage
from django.utils.functional import Promise

from django_idemmail.exceptions import InvalidIdempotencyKey
from django_idemmail.message.capture import KEY_HEADER

MAX_LENGTH = 256
# What Emailit's protocol allows, and what a header carries unchanged.
EMAILIT_FORM = re.compile(r"[A-Za-z0-9_-]+")
HEADER_FORM = re.compile(r"[!-~]+(?: [!-~]+)*")


def validate(key: Any, *, longest: int = MAX_LENGTH) -> str:
    if isinstance(key, bool) or not isinstance(key, str | int | UUID | Promise):
        problem = f"this one is of type {type(key).__name__}, not text, an integer or a UUID"
    elif not 0 < len(text := str(key)) <= longest:
        problem = f"this one has {len(text)}"
    elif not text.isprintable():
        problem = f"this one contains {next(one for one in text if not one.isprintable())!r}"
    else:
        return text
    raise InvalidIdempotencyKey(
        f"An idempotency key is 1 to {longest} printable characters; {problem}."
    )


def validate_for_emailit(key: str) -> str:
    if forbidden := EMAILIT_FORM.sub("", key):
        problem = f"this one contains {forbidden[0]!r}"
    elif not 0 < len(key) <= MAX_LENGTH:
        problem = f"this one has {len(key)}"
    else:
        return key
    raise InvalidIdempotencyKey(
        f"An idempotency key is 1 to {MAX_LENGTH} characters from A-Z, a-z, 0-9, '-' and '_'; "
        f"{problem}."
    )


def fitted(key: str, form: re.Pattern[str] = HEADER_FORM, longest: int = MAX_LENGTH) -> str:
    """The key itself if a service can take it, else its digest."""
    if len(key) <= longest and form.fullmatch(key):
        return key
    return hashlib.sha256(key.encode()).hexdigest()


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
