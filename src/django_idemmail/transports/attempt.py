"""One attempt: what a transport is given, and what it finds out."""

from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from smtplib import SMTPResponseException

from django.utils.encoding import force_str

from django_idemmail.exceptions import DeliveryError, DeliveryFailed, DeliveryUnknown
from django_idemmail.message.content import Content
from django_idemmail.message.render import render, surely_renders

_REPLY_LENGTH = 1000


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


class Verdict(StrEnum):
    """What an attempt proves. All but the first and the last mean: certainly not accepted."""

    ACCEPTED = "accepted"
    DEFERRED = "deferred"
    """This email was refused for now."""
    BUSY = "busy"
    """The service has no room just now. Waiting for that uses up no retry."""
    UNREACHABLE = "unreachable"
    """The service takes no mail at present."""
    DENIED = "denied"
    """The service takes no mail until someone mends the credentials or the configuration."""
    REJECTED = "rejected"
    """This service will never take this email; another might."""
    BLOCKED = "blocked"
    """Stopped on our side; no service may be asked."""
    AMBIGUOUS = "ambiguous"


@dataclass(frozen=True, slots=True)
class Outcome:
    verdict: Verdict
    error: BaseException | None = None
    reply: str = ""
    """For history and logs, where the error's own text will not do. Never holds credentials."""
    retry_after: float | None = None
    refused: dict[str, tuple[int, str]] = field(default_factory=dict)
    """Code and reply for each refused mailbox."""
    provider_id: str = ""
    timed_out: bool = False
    """Finding this out took a whole timeout, which a waiting caller pays only once."""

    @property
    def detail(self) -> str:
        return (self.reply or _describe(self.error))[:_REPLY_LENGTH]

    @property
    def refused_for_now(self) -> list[str]:
        return [mailbox for mailbox, (code, _) in self.refused.items() if 400 <= code < 500]

    def as_error(self, *, in_doubt: bool) -> DeliveryError:
        cls = DeliveryUnknown if in_doubt else DeliveryFailed
        summary = (
            "The email may or may not have been sent" if in_doubt else "The email was not sent"
        )
        summary = f"{summary}. {self.detail}"
        return cls.wrapping(self.error, summary) if self.error else cls(summary)


class Attempt:
    """An email that is one step from leaving. Either method must be called, and only once."""

    def finish(self, patience: float | None = None) -> Outcome:
        """The point of no return. `patience` is how long the answer may take, if nobody waits."""
        raise NotImplementedError

    def abandon(self) -> None:
        """Make sure that the service does not take the email."""


def _describe(error: BaseException | None) -> str:
    if isinstance(error, SMTPResponseException):  # Its own text is the repr of a tuple.
        reply = force_str(error.smtp_error, errors="replace")
        return f"{type(error).__name__}: {error.smtp_code} {reply}"
    return f"{type(error).__name__}: {error}" if error else ""
