from dataclasses import dataclass, field
from functools import cached_property

from django_idemmail.message.content import Content
from django_idemmail.message.render import render, surely_renders


@dataclass(repr=False, eq=False)
class Envelope:
    """One email, ready to be handed to a service."""

    content: Content
    key: str
    """For services that take keys; the same on every attempt."""
    recipients: list[str]
    """The mailboxes that have yet to get it."""
    reported: dict[str, object] = field(default_factory=dict)
    """Attributes that a wrapped backend left on the message for the caller."""
    payload: bytes = b""
    """The request's body, once an HTTP service has prepared it."""
    _mime: bytes | None = None

    def mime(self) -> bytes:
        if self._mime is None:
            self._mime = render(self.content)
        return self._mime

    @cached_property
    def surely_renders(self) -> bool:
        return surely_renders(self.content)

    def validate(self) -> None:
        """Raise now whatever building the message would raise later."""
        self.content.sender()
        if not self.surely_renders:
            self.mime()
