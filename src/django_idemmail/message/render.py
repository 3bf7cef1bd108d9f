"""Have Django build a snapshot's MIME, as its SMTP backend would."""

import email.policy
import re
import secrets
from email.generator import BytesGenerator
from io import BytesIO
from typing import Any

from django_idemmail.message import addresses, headers
from django_idemmail.message.content import FILE, Content
from django_idemmail.message.rebuild import MODERN_EMAIL_API, RebuiltMessage

_MIMETYPE = re.compile(r"(text|image|application|audio|video)/[\w.+-]+", re.ASCII)
_CUSTOM_HEADER = re.compile(r"(X|List)-[A-Za-z0-9-]{1,64}")  # A longer name may not fold.
_LINE_ENDS: dict[str, Any] = {} if MODERN_EMAIL_API else {"linesep": "\r\n"}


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


def render(snapshot: Content) -> bytes:
    """The bytes for the wire. Raises what Django raises for a malformed message."""
    if snapshot.mime is not None:
        return snapshot.mime
    if snapshot.origin is not None:
        mime = _build(snapshot.origin, email.policy.SMTP)
        snapshot.message_id = str(mime.get("Message-ID", ""))
        snapshot.mime = bytes(mime.as_bytes(**_LINE_ENDS))
        return snapshot.mime
    mime = _build(RebuiltMessage(snapshot), headers.POLICY)
    # Left to itself, the generator compiles a pattern and scans the content for each boundary.
    # With the stand-in, even the header that holds the boundary is parsed only once.
    for number, part in enumerate(mime.walk()):
        if part.get_content_maintype() == "multipart" and not part.get_boundary():
            part.set_boundary(f"==============={_STAND_IN}{number:03}==")
    buffer = BytesIO()
    _Generator(buffer, mangle_from_=False).flatten(mime, **_LINE_ENDS)
    return buffer.getvalue().replace(_STAND_IN.encode(), _random_digits().encode())


def _build(message: Any, policy: email.policy.Policy) -> Any:
    return message.message(policy=policy) if MODERN_EMAIL_API else message.message()


def surely_renders(snapshot: Content) -> bool:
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
