from dataclasses import dataclass, field
from enum import StrEnum
from smtplib import SMTPResponseException

from django.utils.encoding import force_str

from django_idemmail.exceptions import DeliveryError, DeliveryFailed, DeliveryUnknown

_REPLY_LENGTH = 1000


class Verdict(StrEnum):
    """What an attempt proves. All but the first and the last mean: certainly not accepted."""

    ACCEPTED = "accepted"
    DEFERRED = "deferred"
    """This email was refused for now."""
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


def _describe(error: BaseException | None) -> str:
    if isinstance(error, SMTPResponseException):  # Its own text is the repr of a tuple.
        reply = force_str(error.smtp_error, errors="replace")
        return f"{type(error).__name__}: {error.smtp_code} {reply}"
    return f"{type(error).__name__}: {error}" if error else ""
