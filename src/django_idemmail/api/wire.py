"""Ids, times, addresses and keys as they travel."""

import json
import re
from datetime import UTC, datetime
from email.utils import parseaddr
from typing import Any
from uuid import UUID

from django.http import HttpRequest

from django_idemmail.message.addresses import mailbox

LARGEST_MESSAGE = 40 * 1024 * 1024

_PUBLIC_ID = re.compile(r"([a-z]+)_([0-9a-f]{32})")


def dumps(data: Any) -> bytes:
    return json.dumps(data, separators=(",", ":")).encode()


def timestamp(moment: datetime | None) -> str | None:
    if moment is None:
        return None
    return moment.astimezone(UTC).isoformat(timespec="microseconds").replace("+00:00", "Z")


def uuid_in(public_id: str, *prefixes: str) -> UUID | None:
    match = _PUBLIC_ID.fullmatch(public_id)
    return UUID(match[2]) if match and match[1] in prefixes else None


def key_header(request: HttpRequest) -> str | None:
    """Servers read a header as Latin-1, but a key is UTF-8, as it is in JSON."""
    if (header := request.META.get("HTTP_IDEMPOTENCY_KEY")) is None:
        return None
    return str(header.encode("latin-1", "backslashreplace").decode(errors="surrogateescape"))


def bare(addresses: list[str]) -> list[str]:
    """Without their display names."""
    return [_bare(address) for address in addresses]


def _bare(address: str) -> str:
    try:
        return mailbox(address)
    except ValueError:  # History also holds what the backend could not send.
        return parseaddr(address)[1]
