"""Fills the parts of a template, each in the way that is safe for its place."""

import html
import json
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from email.headerregistry import Address
from functools import lru_cache, partial
from typing import Any

from django_idemmail.message import address_lists
from django_idemmail.templating.errors import (
    InvalidAddress,
    InvalidVariable,
    TemplateError,
    TooLong,
)
from django_idemmail.templating.syntax import BRACES, choose_branches, read_tag

PARTS = ("from_email", "to", "reply_to", "subject", "html", "text")
LONGEST_RESULT = 40 * 1024 * 1024

_HEADER_ROOM = 2**20
_PIECE = 2**16
# Stands in for a placeholder while an address list is split.
_MARKER = re.compile(r"idemmail-variable-(\d+)-(?:@whole\.invalid)?")


@dataclass(frozen=True, slots=True, repr=False)
class Filled:
    from_email: str
    to: list[str]
    reply_to: list[str]
    subject: str
    html: str
    text: str


def fill(
    parts: Mapping[str, str], variables: Mapping[str, Any], *, room: int = LONGEST_RESULT
) -> Filled:
    """Fill those of `PARTS` that are given, with `room` characters for `html` and `text` together.

    Raises `TemplateError`.
    """
    filled: dict[str, Any] = {}
    for part in PARTS:
        try:
            source = choose_branches(parts.get(part) or "", partial(_holds, variables))
            if part in _HEADERS:
                filled[part] = _HEADERS[part](source, variables)
            else:
                escape = html.escape if part == "html" else str
                filled[part] = _substitute(source, variables, escape, room)
                room -= len(filled[part])
        except TemplateError as error:
            error.part = part
            raise
    return Filled(**filled)


def check(part: str, source: str) -> None:
    """Raise `TemplateError` if `source` is unfit for its part, whatever the values are."""
    _check_branch(part, choose_branches(source, lambda name: True))
    _check_branch(part, choose_branches(source, lambda name: False))


def _check_branch(part: str, source: str) -> None:
    if part == "subject":
        _one_line(source, TemplateError)
    elif part in ("from_email", "to", "reply_to"):
        entries = _address_entries(source)
        if part == "from_email" and len(entries) > 1:
            raise InvalidAddress("An email has one sender.")
        for _, address in entries:
            if not BRACES.search(address):
                _one_address("", address)


def _value(name: str, variables: Mapping[str, Any]) -> Any:
    if name in variables:
        return variables[name]
    value: Any = variables
    for step in name.split("."):
        if isinstance(value, list) and step.isdecimal() and int(step) < len(value):
            value = value[int(step)]
        elif isinstance(value, Mapping):
            value = value[step]
        else:
            raise KeyError(name)
    return value


def _holds(variables: Mapping[str, Any], name: str) -> bool:
    try:
        return bool(_value(name, variables))
    except KeyError:
        return False


def _text_for(
    inside: str, variables: Mapping[str, Any], escape: Callable[[str], str]
) -> Iterable[str]:
    """In pieces, because escaping can make a long value six times as long."""
    _, name, default = read_tag(inside)
    try:
        value = _value(name, variables)
    except KeyError:
        if default is None:
            raise InvalidVariable(f"The variable {name!r} is missing.") from None
        return [default]
    if value is None or value == "":
        return [default or ""]
    if isinstance(value, list | Mapping):
        raise InvalidVariable(f"The variable {name!r} is a list or an object, not text.")
    text = json.dumps(value) if isinstance(value, bool) else str(value)
    return (escape(text[start : start + _PIECE]) for start in range(0, len(text), _PIECE))


def _substitute(
    source: str,
    variables: Mapping[str, Any],
    escape: Callable[[str], str] = str,
    room: int = _HEADER_ROOM,
) -> str:
    too_long = f"Once filled, it is longer than the {room} characters that there is room for."
    length = len(BRACES.sub("", source))
    if length > room:
        raise TooLong(too_long)

    def replacement(braces: re.Match[str]) -> str:
        nonlocal length
        pieces = []
        for piece in _text_for(braces[1], variables, escape):
            # Counted on the way: a long value in many places would fill the memory first.
            if (length := length + len(piece)) > room:
                raise TooLong(too_long)
            pieces.append(piece)
        return "".join(pieces)

    return BRACES.sub(replacement, source)


def _one_line(text: str, error_class: type[TemplateError] = InvalidVariable) -> str:
    try:
        return address_lists.check_one_line(text)
    except ValueError as error:
        raise error_class(str(error)) from None


@lru_cache(maxsize=256)
def _address_entries(source: str) -> list[tuple[str, str]]:
    """Names and addresses, split before they are filled, so that a value cannot add an entry."""
    placeholders: list[str] = []

    def mark(braces: re.Match[str]) -> str:
        placeholders.append(braces[0])
        before, after = source[: braces.start()].rstrip(), source[braces.end() :].lstrip()
        whole = before[-1:] in ("", ",", "<") and after[:1] in ("", ",", ">")
        return f"idemmail-variable-{len(placeholders) - 1}-{'@whole.invalid' * whole}"

    def restore(text: str) -> str:
        return _MARKER.sub(lambda marker: placeholders[int(marker[1])], text)

    try:
        entries = address_lists.split(BRACES.sub(mark, source).strip())
        return [(restore(entry.display_name), restore(entry.addr_spec)) for entry in entries]
    except (ValueError, IndexError):
        raise InvalidAddress(
            f"{source[:100]!r} is not a list of addresses, such as "
            "'{{name}} <{{email}}>, sales@example.com'."
        ) from None


def _one_address(name: str, text: str) -> str:
    try:
        address = address_lists.parse_one(text)
        if not address_lists.check_one_line(name).strip():
            return address
        (entry,) = address_lists.split(address)
        return str(Address(name.strip(), entry.username, entry.domain))
    except ValueError as error:
        raise InvalidAddress(str(error)) from None


def _fill_addresses(source: str, variables: Mapping[str, Any]) -> list[str]:
    return [
        _one_address(_substitute(name, variables), _substitute(address, variables))
        for name, address in _address_entries(source)
    ]


_HEADERS: dict[str, Callable[[str, Mapping[str, Any]], Any]] = {
    "from_email": lambda source, variables: next(iter(_fill_addresses(source, variables)), ""),
    "to": _fill_addresses,
    "reply_to": _fill_addresses,
    "subject": lambda source, variables: _one_line(_substitute(source, variables)),
}
