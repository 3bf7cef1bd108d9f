"""Have Django build the bytes for the wire, as its SMTP backend would, only faster."""

import email
import email.policy
import re
import secrets
from collections.abc import Callable
from email.generator import BytesGenerator
from email.headerregistry import HeaderRegistry
from functools import cache, lru_cache, partial
from io import BytesIO
from typing import Any

from django_idemmail.message import addresses
from django_idemmail.message.content import Attachment, Content
from django_idemmail.message.rebuild import MODERN_EMAIL_API, RebuiltMessage, set_boundaries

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
        fold, usual = header.fold, cache(partial(header.fold, policy=_POLICY))
        # The generator makes a copy of the policy for each part, with another length if signed.
        header.fold = lambda policy: usual() if _folds_as_usual(policy) else fold(policy=policy)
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


# Parsing and folding headers is most of the cost of building an ordinary message. This is the
# standard SMTP policy, with shortcuts that give the same bytes.
_POLICY = email.policy.SMTP.clone(header_factory=_Registry())
_MIMETYPE = re.compile(r"(text|image|application|audio|video)/[\w.+-]+", re.ASCII)
_CUSTOM_HEADER = re.compile(r"(X|List)-[A-Za-z0-9-]{1,64}")  # A longer name may not fold.
_LINE_ENDS: dict[str, Any] = {} if MODERN_EMAIL_API else {"linesep": "\r\n"}


def _folds_as_usual(policy: Any) -> bool:
    return (policy.max_line_length, policy.linesep, policy.utf8) == (_LINE_LENGTH, "\r\n", False)


def _random_digits() -> str:
    return f"{secrets.randbelow(10**16):016}"


# Stands in for a boundary's random part, and never leaves the process, so no content can hold it.
_STAND_IN = _random_digits()


class _Generator(BytesGenerator):
    def _write_lines(self, lines: str) -> None:
        """In one write; the stock generator makes two for each line."""
        if "\r" in lines:
            lines = lines.replace("\r\n", "\n").replace("\r", "\n")
        self.write(lines.replace("\n", "\r\n"))


def render(content: Content, *, repeatable: bool = False) -> bytes:
    """The bytes for the wire. Raises what Django raises for a malformed message."""
    if content.mime is not None:
        return content.mime
    if content.origin is not None:
        mime = _build(content.origin, email.policy.SMTP)
        content.message_id = str(mime.get("Message-ID", ""))
        content.mime = bytes(mime.as_bytes(**_LINE_ENDS))
        return content.mime
    mime = _build(RebuiltMessage(content, repeatable=repeatable), _POLICY)
    # Left to itself, the generator compiles a pattern and scans the content for each boundary.
    # With the stand-in, even the header that holds the boundary is parsed only once.
    set_boundaries(mime, _STAND_IN)
    buffer = BytesIO()
    _Generator(buffer, mangle_from_=False).flatten(mime, **_LINE_ENDS)
    return buffer.getvalue().replace(_STAND_IN.encode(), _random_digits().encode())


def _build(message: Any, policy: email.policy.Policy) -> Any:
    return message.message(policy=policy) if MODERN_EMAIL_API else message.message()


def surely_renders(content: Content) -> bool:
    """True only for messages so ordinary that they can be accepted without a trial rendering."""
    visible = (content.from_email or "", *content.to, *content.cc, *content.reply_to)
    return (
        not content.sealed
        and content.form == {"encoding": "utf-8"}
        and isinstance(content.form["encoding"], str)  # A Charset equals its name.
        and _is_one_line(content.subject)
        and all(map(addresses.is_plain, visible))
        and all(
            _CUSTOM_HEADER.fullmatch(name) and _is_one_line(value)
            for name, value in content.headers.items()
        )
        and _is_text(content.body)
        and all(_is_content(one.content, one.mimetype) for one in content.alternatives)
        and all(
            isinstance(one, Attachment)
            and _is_one_line(one.filename)
            and _is_content(one.content, one.mimetype)
            for one in content.attachments
        )
    )


def _is_one_line(value: Any) -> bool:
    # An encoded word may hide a line break.
    return isinstance(value, str) and value.isprintable() and "=?" not in value


def _is_text(value: Any) -> bool:
    return isinstance(value, str) and (value.isascii() or not re.search("[\ud800-\udfff]", value))


def _is_content(content: Any, mimetype: Any) -> bool:
    match = isinstance(mimetype, str) and _MIMETYPE.fullmatch(mimetype)
    return bool(match and (_is_text(content) if match[1] == "text" else type(content) is bytes))
