"""The stored form of a snapshot's values.

A format byte, a line of JSON, then the raw bytes that the JSON points into. Every JSON object is
`{type: value}`, so no user data can pass for a tag. Queued mail is stored this way: a change to
the format needs a new format byte, and the old one must stay readable.
"""

import json
from collections.abc import Callable, Mapping
from datetime import date, datetime
from decimal import Decimal
from typing import Any
from uuid import UUID

from django.utils.functional import Promise

_FORMAT = b"1"
_SCALARS = (str, int, float, bool, type(None))
_FROM_TEXT: dict[str, tuple[type, Callable[[str], Any]]] = {
    "datetime": (datetime, datetime.fromisoformat),  # Before date, of which it is a subclass.
    "date": (date, date.fromisoformat),
    "decimal": (Decimal, Decimal),
    "uuid": (UUID, UUID),
}


class Unstorable(TypeError):
    pass


def freeze(value: Any) -> Any:
    """A copy made only of storable types, with lazy strings evaluated."""
    if type(value) in _SCALARS:
        return value
    if isinstance(value, list | tuple):
        return [freeze(item) for item in value]
    if isinstance(value, Mapping):
        return {_freeze_key(key): freeze(item) for key, item in value.items()}
    if isinstance(value, Promise):
        return str(value)
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    if isinstance(value, (*_SCALARS, date, Decimal, UUID)):
        return value
    raise Unstorable(f"A value of type {type(value).__name__} cannot be stored.")


def _freeze_key(key: Any) -> Any:
    if isinstance(key, tuple):
        raise Unstorable("A tuple cannot be stored as a dict key.")
    return freeze(key)


def dumps(value: Any, *, sort: bool = False) -> bytes:
    """Encode a frozen value. With `sort`, equal dicts give equal bytes."""
    blobs: list[bytes] = []

    def tag(item: Any) -> Any:
        if isinstance(item, _SCALARS):
            return item
        if isinstance(item, list | tuple):
            return [tag(member) for member in item]
        if isinstance(item, dict):
            keys = sorted(item, key=str) if sort else item
            return {"dict": [[tag(key), tag(item[key])] for key in keys]}
        if isinstance(item, bytes):
            blobs.append(item)
            return {"bytes": len(item)}
        name = next(name for name, (cls, _) in _FROM_TEXT.items() if isinstance(item, cls))
        return {name: str(item)}

    return b"".join([_FORMAT, json.dumps(tag(value)).encode(), b"\n", *blobs])


def loads(data: bytes) -> Any:
    if data[:1] != _FORMAT:
        raise ValueError("The stored content is not in a known format.")
    line_end = data.index(b"\n")
    position = line_end + 1

    def untag(tagged: dict[str, Any]) -> Any:
        nonlocal position
        ((name, value),) = tagged.items()
        if name == "dict":
            return dict(value)
        if name == "bytes":
            position += value
            return data[position - value : position]
        return _FROM_TEXT[name][1](value)

    value = json.loads(data[1:line_end], object_hook=untag)
    if position != len(data):
        raise ValueError("The stored content is incomplete.")
    return value
