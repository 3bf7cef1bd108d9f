"""Addresses as people write them, read strictly: what is unclear is refused, never guessed."""

import re
from email.errors import ObsoleteHeaderDefect
from email.headerregistry import Address, HeaderRegistry

from django.core.exceptions import ValidationError
from django.core.validators import validate_email

from django_idemmail.message.addresses import is_plain, mailbox

MOST_ADDRESSES = 50
# Python's parser slows down badly on long input.
_LONGEST_HEADER = 10_000
_LINE_BREAK_OR_CONTROL = re.compile("[\0-\x08\n-\x1f\x7f\x85\u2028\u2029]")
_AddressHeader, _TextHeader = HeaderRegistry()["to"], HeaderRegistry()["subject"]


def check_one_line(text: str) -> str:
    if len(text) > _LONGEST_HEADER:
        raise ValueError(f"A header may have {_LONGEST_HEADER} characters.")
    if found := _LINE_BREAK_OR_CONTROL.search(text):
        raise ValueError(f"A header cannot hold a line break or control character ({found[0]!r}).")
    # Python decodes an encoded word, such as =?utf-8?q?=0A?=, and may write out what it hid.
    if "=?" in text and (decoded := str(_TextHeader("Subject", text))) != text:
        if "=?" in decoded and str(_TextHeader("Subject", decoded)) != decoded:
            raise ValueError("A header cannot hold one encoded word inside another.")
        check_one_line(decoded)
    return text


def split(text: str) -> list[Address]:
    """The entries of a comma-separated list, whose mailboxes are yet to be checked."""
    check_one_line(text)
    try:
        header = _AddressHeader("To", text)
    except Exception as error:  # The parser fails in many ways on unfinished forms.
        raise _invalid(text) from error
    if not all(isinstance(defect, ObsoleteHeaderDefect) for defect in header.defects):
        raise _invalid(text)
    return list(header.addresses)  # type: ignore[attr-defined]


def parse(text: str) -> list[str]:
    """The addresses in a comma-separated list, each in a form that Django reads alike."""
    text = check_one_line(text).strip()
    addresses = [text] if is_plain(text) else list(map(str, split(text)))
    for address in addresses:
        try:
            validate_email(mailbox(address))
        except (ValueError, ValidationError) as error:
            raise _invalid(address) from error
    return addresses


def parse_one(text: str) -> str:
    if len(addresses := parse(text)) != 1:
        raise ValueError(f"{text[:100]!r} must be one address, not {len(addresses)}.")
    return addresses[0]


def _invalid(text: str) -> ValueError:
    return ValueError(
        f"{text[:100]!r} is not a valid address. Write ann@example.com or "
        '"Lee, Ann" <ann@example.com>, with ASCII before the @ and commas between addresses.'
    )
