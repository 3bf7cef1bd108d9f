"""A kept email's parts, read from the same MIME that a mail server is given."""

import re
from base64 import b64encode
from collections.abc import Iterator
from dataclasses import dataclass, replace
from email import message_from_bytes, policy
from email.message import EmailMessage
from typing import Any, Self
from urllib.parse import unquote

from django_idemmail.database import Database
from django_idemmail.delivery import storage
from django_idemmail.message.credentials import shown_extras, shown_headers
from django_idemmail.message.read import file_of_part
from django_idemmail.message.rebuild import has_parts
from django_idemmail.message.render import render
from django_idemmail.models import Email

_IMAGE_TYPE = re.compile(r"image/[\w.+-]+", re.ASCII)
_CID = re.compile(r"cid:([^\s\"'<>()]+)", re.IGNORECASE)
# One image may be referred to many times, and each is a copy.
_MOST_IMAGE_BYTES = 32 * 1024 * 1024


class Unreadable(Exception):
    pass


@dataclass(frozen=True, repr=False)
class Attachment:
    name: str
    mimetype: str
    data: bytes
    content_id: str


@dataclass(frozen=True, repr=False)  # No repr: bodies stay out of error reports.
class Preview:
    mime: bytes
    text: str
    html: str
    attachments: list[Attachment]
    extras: dict[str, Any]
    """What a service's own template is filled from, for instance."""

    @classmethod
    def of(cls, email: Email) -> Self | None:
        """None if the content is no longer kept."""
        try:
            if (content := storage.load(Database(), email)) is None:
                return None
            mime = render(replace(content, headers=shown_headers(content)))
            message: Any = message_from_bytes(mime, policy=policy.default)
            text, html = (message.get_body([subtype]) for subtype in ("plain", "html"))
            others = [part for part in _leaves(message) if part is not text and part is not html]
            return cls(
                mime,
                "" if text is None else text.get_content(),
                "" if html is None else html.get_content(),
                [_attachment(part, number) for number, part in enumerate(others, start=1)],
                shown_extras(content),
            )
        except Exception as error:  # The history must still open.
            raise Unreadable(str(error)) from error

    def html_with_images(self) -> str:
        """The HTML, with the images that the message carries written into it."""
        images = {
            part.content_id: f"data:{part.mimetype};base64,{b64encode(part.data).decode()}"
            for part in self.attachments
            if part.content_id and _IMAGE_TYPE.fullmatch(part.mimetype)
        }
        budget = _MOST_IMAGE_BYTES

        def embed(reference: re.Match[str]) -> str:
            nonlocal budget
            image = images.get(unquote(reference[1]), reference[0])
            budget -= len(image)
            return image if budget >= 0 else reference[0]

        return _CID.sub(embed, self.html)


def _leaves(part: EmailMessage) -> Iterator[EmailMessage]:
    """An attached message counts as one part."""
    if has_parts(part):
        for child in part.iter_parts():
            yield from _leaves(child)  # type: ignore[arg-type]
    else:
        yield part


def _attachment(part: EmailMessage, number: int) -> Attachment:
    file = file_of_part(part)
    # No path, and nothing that turns the text around to hide the real extension.
    name = "".join(c if c.isprintable() and c not in "/\\" else "_" for c in file.filename or "")
    return Attachment(name or f"part-{number}", file.mimetype, file.data, file.content_id)
