"""Have Django build a snapshot's MIME, as its SMTP backend would."""

import email.policy
import re
import secrets
from email.headerregistry import HeaderRegistry
from functools import lru_cache
from typing import Any

from django_idemmail.message import addresses
from django_idemmail.message.rebuild import MODERN_EMAIL_API, RebuiltMessage
from django_idemmail.message.snapshot import FILE, Snapshot

# These read the same on message after message, and parsing them is most of the cost of MIME.
_RECURRING = frozenset({"content-type", "content-transfer-encoding", "mime-version", "from"})
_MIMETYPE = re.compile(r"(text|image|application|audio|video)/[\w.+-]+", re.ASCII)
_CUSTOM_HEADER = re.compile(r"(X|List)(-[A-Za-z0-9]+)+")


class _CachingRegistry(HeaderRegistry):
    """The stock registry makes a new class for every header, and parses every value anew."""

    @lru_cache(maxsize=256)  # noqa: B019 (there is one registry, and it lives forever)
    def __getitem__(self, name: str) -> Any:
        return super().__getitem__(name)

    @lru_cache(maxsize=256)  # noqa: B019
    def _recurring(self, name: str, value: str) -> Any:
        return super().__call__(name, value)

    def __call__(self, name: str, value: Any) -> Any:
        if type(value) is str and name.lower() in _RECURRING:
            return self._recurring(name, value)
        return super().__call__(name, value)


_POLICY = email.policy.SMTP.clone(header_factory=_CachingRegistry())


def render(snapshot: Snapshot) -> bytes:
    """The bytes for the wire. Raises what Django raises for a malformed message."""
    if snapshot.mime is not None:
        return snapshot.mime
    if snapshot.origin is not None:
        mime = _build(snapshot.origin, email.policy.SMTP)
        snapshot.message_id = str(mime.get("Message-ID", ""))
        snapshot.mime = _serialise(mime)
        return snapshot.mime
    mime = _build(RebuiltMessage(snapshot), _POLICY)
    for part in mime.walk():
        # Left to itself, the generator compiles a pattern and scans the content for each boundary.
        if part.get_content_maintype() == "multipart" and not part.get_boundary():
            part.set_boundary(f"==============={secrets.randbits(63):019}==")
    return _serialise(mime)


def _build(message: Any, policy: email.policy.Policy) -> Any:
    return message.message(policy=policy) if MODERN_EMAIL_API else message.message()


def _serialise(mime: Any) -> bytes:
    return bytes(mime.as_bytes() if MODERN_EMAIL_API else mime.as_bytes(linesep="\r\n"))


def surely_renders(snapshot: Snapshot) -> bool:
    """True only for messages so ordinary that they can be accepted without a trial rendering."""
    visible = (snapshot.from_email or "", *snapshot.to, *snapshot.cc, *snapshot.reply_to)
    return (
        not snapshot.sealed
        and snapshot.form == {"encoding": "utf-8"}
        and _is_one_line(snapshot.subject)
        and all(map(addresses.is_plain, visible))
        and all(
            _CUSTOM_HEADER.fullmatch(name) and _is_one_line(value)
            for name, value in snapshot.headers.items()
        )
        and _is_text(snapshot.body)
        and all(_is_content(*alternative) for alternative in snapshot.alternatives)
        and all(
            kind == FILE and _is_one_line(filename) and _is_content(content, mimetype)
            for kind, filename, content, mimetype in snapshot.attachments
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
