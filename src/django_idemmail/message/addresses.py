import re
from collections.abc import Iterable
from email.utils import parseaddr
from functools import lru_cache

import django
from django.core.mail import message as django_message
from django.core.mail.backends import smtp

_ADDRESS = r"[\w+-]+(?:\.[\w+-]+)*@[A-Za-z0-9-]{1,63}(?:\.[A-Za-z0-9-]{1,63})*"
# Forms that every supported Django reads alike, and that need no parser.
_PLAIN = re.compile(rf"({_ADDRESS})|\w+(?: \w+)* <({_ADDRESS})>", re.ASCII)


def is_plain(address: str) -> bool:
    return _PLAIN.fullmatch(address) is not None


def mailbox(address: str) -> str:
    """What Django's SMTP backend puts in the envelope; ValueError if it would refuse."""
    if match := _PLAIN.fullmatch(address):
        return match[1] or match[2]
    if "\r" in address or "\n" in address:
        raise ValueError(f"Invalid address {address!r}: it contains a line break")
    return _parse(address)


@lru_cache(maxsize=1024)
def _parse(address: str) -> str:
    try:
        if django.VERSION < (6, 0):
            return parseaddr(django_message.sanitize_address(address, "utf-8"))[1]
        return smtp.EmailBackend.prep_address(None, address)  # type: ignore[arg-type]
    except (IndexError, AttributeError, TypeError) as error:  # It trips over unfinished forms.
        raise ValueError(f"Invalid address {address!r}") from error


def fold_domain(address: str) -> str:
    """Lower the case of the domain only: a local part may be case-sensitive."""
    local, at, domain = address.rpartition("@")
    return f"{local}@{domain.lower()}" if at else address


def distinct(mailboxes: Iterable[str]) -> list[str]:
    """Each once, as it was first written, whatever the case of its domain."""
    found: dict[str, str] = {}
    for one in mailboxes:
        found.setdefault(fold_domain(one), one)
    return list(found.values())
