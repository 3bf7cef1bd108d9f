"""The standard SMTP policy, with shortcuts that give the same bytes.

Parsing and folding headers is most of the cost of building an ordinary message.
"""

import email.policy
import re
from collections.abc import Callable
from email.headerregistry import HeaderRegistry
from functools import lru_cache
from typing import Any

from django_idemmail.message import addresses

# These read the same on message after message.
_RECURRING = frozenset(
    {"content-type", "content-transfer-encoding", "mime-version", "from", "reply-to", "date"}
)
_LINE_LENGTH = 78
# Values that, on a line that needs no folding, come out just as they went in.
_IS_PLAIN: dict[str, Callable[[str], object]] = {
    "subject": re.compile(r"(?!.*=\?)[!-~]+(?: [!-~]+)*").fullmatch,
    "to": addresses.is_plain,
    "message-id": re.compile(r"<[\w-]+(?:\.[\w-]+)*@[\w-]+(?:\.[\w-]+)*>", re.ASCII).fullmatch,
}


class _PlainHeader(str):
    name: str

    def fold(self, *, policy: email.policy.Policy) -> str:
        return f"{self.name}: {self}{policy.linesep}"


class _Registry(HeaderRegistry):
    """The stock registry makes a new class for every header, and parses every value anew."""

    @lru_cache(maxsize=256)  # noqa: B019 (there is one registry, and it lives forever)
    def __getitem__(self, name: str) -> Any:
        return super().__getitem__(name)

    @lru_cache(maxsize=256)  # noqa: B019
    def _recurring(self, name: str, value: str) -> Any:
        header: Any = super().__call__(name, value)
        header.fold = lru_cache(maxsize=1)(header.fold)
        return header

    def __call__(self, name: str, value: Any) -> Any:
        if type(value) is str:
            if name.lower() in _RECURRING:
                return self._recurring(name, value)
            is_plain = _IS_PLAIN.get(name.lower())
            if is_plain and len(f"{name}: {value}") <= _LINE_LENGTH and is_plain(value):
                header = _PlainHeader(value)
                header.name = name
                return header
        return super().__call__(name, value)


POLICY = email.policy.SMTP.clone(header_factory=_Registry())
