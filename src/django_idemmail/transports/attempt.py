"""One attempt: what a transport is given, and what it finds out."""

import hashlib
from dataclasses import dataclass, field
from enum import Enum, StrEnum, auto
from smtplib import SMTPResponseException
from typing import Any, Self

from django.utils.encoding import force_str
from django.utils.functional import cached_property

from django_idemmail.exceptions import DeliveryError, DeliveryFailed, DeliveryUnknown
from django_idemmail.message.content import Content
from django_idemmail.message.render import render, surely_renders

_REPLY_LENGTH = 1000
_LIGHT = 8 * 1024


@dataclass(repr=False, eq=False)
class Envelope:
    """One email, ready to be handed to a service."""

    content: Content
    key: str
    """For services that take keys; the same on every attempt."""
    recipients: list[str]
    """The mailboxes that have yet to get it."""
    email_id: str = ""
    """Its id in history, for a provider's events to carry."""
    reported: dict[str, object] = field(default_factory=dict)
    """Attributes that a wrapped backend left on the message for the caller."""
    payload: bytes = b""
    """The request's body, once an HTTP service has prepared it."""
    in_doubt: bool = False
    """An earlier attempt under its key may have been accepted."""
    most_recipients: int | None = None
    """How many the service takes at once, if it has turned out to have a limit."""
    _mime: dict[bool, bytes] = field(default_factory=dict)

    @property
    def is_partial(self) -> bool:
        return self.recipients != self.content.mailboxes()

    def portion(self, mailboxes: list[str]) -> tuple[list[str], list[str]]:
        """Those to ask for in one attempt, and the rest."""
        count = self.most_recipients or len(mailboxes)
        return mailboxes[:count], mailboxes[count:]

    def after_refusal(self, refusal: "Outcome") -> "Outcome":
        """Choose the next portion, if another may fare better."""
        asked, unasked = self.portion(self.recipients)
        if refusal.fault is Fault.RECIPIENT_LIMIT:  # The service does not say how many it takes.
            if len(asked) < 2:
                return Outcome.of(Fault.MESSAGE, refusal.error, reply=refusal.reply)
            self.most_recipients = len(asked) // 2
        elif unasked and refusal.refused and refusal.verdict is Verdict.REJECTED:
            self.recipients, self.most_recipients = [*unasked, *asked], None
            return Outcome.of(Fault.RECIPIENT_LIMIT, refusal.error)
        return refusal

    def attempt_key(self) -> str:
        """The rest of an email's recipients must not pass for a repeat."""
        asked = self.portion(self.recipients)[0]
        if asked == self.content.mailboxes():
            return self.key
        return hashlib.sha256("\n".join([self.key, *asked]).encode()).hexdigest()

    def content_changed(self) -> None:
        self._mime.clear()

    def has_header(self, name: str) -> bool:
        return name.lower() in map(str.lower, self.content.headers)

    def mime(self, *, repeatable: bool = False) -> bytes:
        if repeatable not in self._mime:
            self._mime[repeatable] = render(self.content, repeatable=repeatable)
        return self._mime[repeatable]

    @cached_property
    def surely_renders(self) -> bool:
        return surely_renders(self.content)

    @cached_property
    def is_light(self) -> bool:
        """Quick to build, certain to build, and below any server's limit on size."""
        content = self.content
        if content.attachments or not self.surely_renders:
            return False
        bodies = [content.body or "", *(one.content for one in content.alternatives)]
        return sum(map(len, bodies)) < _LIGHT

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


class Fault(Enum):
    """What a service's answer is about, if it is not an acceptance."""

    RECIPIENT = auto()
    """No such user, or one whom the provider suppresses. No backup is asked."""
    MESSAGE = auto()
    POLICY = auto()
    """Either this email or the account. It is the account if other emails meet the same."""
    ACCOUNT = auto()
    LOAD = auto()
    CONNECTION_LIMIT = auto()
    RECIPIENT_LIMIT = auto()
    PASSING = auto()
    OUTAGE = auto()
    REPEAT = auto()
    """The service knows the key. Unless that settles a doubt, nobody may send the email."""
    UNKNOWN = auto()


_VERDICTS = {
    Fault.RECIPIENT: Verdict.REJECTED,
    Fault.MESSAGE: Verdict.REJECTED,
    Fault.POLICY: Verdict.REJECTED,
    Fault.ACCOUNT: Verdict.DENIED,
    Fault.LOAD: Verdict.BUSY,
    Fault.CONNECTION_LIMIT: Verdict.BUSY,
    Fault.RECIPIENT_LIMIT: Verdict.BUSY,
    Fault.PASSING: Verdict.DEFERRED,
    Fault.OUTAGE: Verdict.UNREACHABLE,
    Fault.REPEAT: Verdict.BLOCKED,
    Fault.UNKNOWN: Verdict.AMBIGUOUS,
}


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
    fault: Fault | None = None
    left_over: tuple[str, ...] = ()
    """Mailboxes for which an accepted attempt had no room."""

    @classmethod
    def of(cls, fault: Fault, error: BaseException | None = None, **details: Any) -> Self:
        return cls(_VERDICTS[fault], error, fault=fault, **details)

    @property
    def detail(self) -> str:
        return (self.reply or _describe(self.error))[:_REPLY_LENGTH]

    @property
    def refused_for_now(self) -> list[str]:
        deferred = [mailbox for mailbox, (code, _) in self.refused.items() if 400 <= code < 500]
        return [*self.left_over, *deferred]

    def as_error(self, *, in_doubt: bool) -> DeliveryError:
        cls = DeliveryUnknown if in_doubt else DeliveryFailed
        summary = (
            "The email may or may not have been sent" if in_doubt else "The email was not sent"
        )
        summary = f"{summary}. {self.detail}"
        return cls.wrapping(self.error, summary) if self.error else cls(summary)


class Attempt:
    """An email that is one step from leaving. Either method must be called, and only once."""

    takes_a_follower = False
    """The next email may have a head start behind this one, on the same connection."""
    may_have_left = True
    """After an exception in `finish()`, False if that certainly came before the last byte."""

    def finish(self, patience: float | None = None) -> Outcome:
        """The point of no return. `patience` is how long the answer may take, if nobody waits."""
        raise NotImplementedError

    def abandon(self) -> None:
        """Make sure that the service does not take the email."""


class HeadStart:
    """An attempt that uses another wait for its own first one. No content has left yet.

    Either method must be called, and only once. One that is behind another is always begun.
    """

    def begin(self) -> Attempt | Outcome | None:
        """As `Transport.begin()`. None if the email that it followed did not make way."""
        raise NotImplementedError

    def abandon(self) -> None:
        raise NotImplementedError


def _describe(error: BaseException | None) -> str:
    if isinstance(error, SMTPResponseException):  # Its own text is the repr of a tuple.
        reply = force_str(error.smtp_error, errors="replace")
        return f"{type(error).__name__}: {error.smtp_code} {reply}"
    return f"{type(error).__name__}: {error}" if error else ""
