import logging
import re
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self
from uuid import uuid4

from django.core.mail import EmailMessage
from django.core.mail.backends.base import BaseEmailBackend
from django.views.decorators.debug import sensitive_variables

from django_idemmail import private
from django_idemmail.clock import HOUR
from django_idemmail.conf import Retry, config, parse_retry
from django_idemmail.exceptions import ConfigurationError, DeliveryError, raise_first
from django_idemmail.keys.explicit import explicit_key, fitted
from django_idemmail.message.capture import capture
from django_idemmail.message.content import Content
from django_idemmail.transports.attempt import Attempt, Envelope, HeadStart, Outcome
from django_idemmail.transports.redirect import redirected
from django_idemmail.transports.retry import Retries

logger = logging.getLogger("django_idemmail")

MOST_OF_A_DAY = 23 * HOUR
"""How long to rely on a service that keeps a key for 24 hours."""
BACKEND_METHODS = ("open", "close", *private.SMTP_STEPS, "send_messages")
"""Where subclasses of Django's backends put their own behaviour."""
# Without these the email has other content or other readers, and no two providers read them alike.
_IN_DIALECT = ("template_id", "merge_data", "merge_global_data", "merge_headers", "esp_extra")


@dataclass(frozen=True, slots=True)
class Supports:
    """What a service declares that it can do."""

    keys_for: float = 0
    """For so many seconds, a repeat under the same key cannot duplicate."""
    mime: bool = False
    """It sends the message's own MIME, so a signature survives."""
    templates: bool = False
    scheduling: bool = False
    metadata: bool = False
    any_attribute: bool = False
    """It may read any attribute of a message, not only those that Django and Anymail know."""
    threads: bool = False
    """One instance serves all runs and threads of a process."""
    head_starts: bool = False
    """It can set out while the claim is made, or behind another email."""
    dialect: str = ""
    """Whose templates, merge fields and `esp_extra` it reads. Empty if it ignores them."""

    def with_key_header(self, name: str) -> Self:
        if name and not re.fullmatch(r"[A-Za-z0-9-]{1,64}", str(name)):
            raise ConfigurationError(
                f"KEY_HEADER has a wrong value, {name!r}. "
                "Use a header's name, such as 'Resend-Idempotency-Key'."
            )
        return replace(self, keys_for=MOST_OF_A_DAY) if name else self

    def can_stand_in(self, primary: "Supports", content: Content) -> bool:
        """Whether it would send the same email to the same people, at the same time."""
        given = content.extras | content.opaque
        if given.get("send_at") and primary.scheduling and not self.scheduling:
            return False
        # Even when empty, these give each recipient an email of their own.
        separate = len(content.to) > 1 and any(
            given.get(name) is not None
            for name in ("merge_data", "merge_headers", "merge_metadata")
        )
        return self.dialect == primary.dialect or not (separate or any(map(given.get, _IN_DIALECT)))


def overridden(backend_class: type, *methods: str) -> list[str]:
    """Those of the methods that come from neither Django nor this package."""
    ours = ("django.", "django_idemmail.")
    foreign = [cls for cls in backend_class.__mro__ if not cls.__module__.startswith(ours)]
    return [name for name in methods if any(name in vars(cls) for cls in foreign)]


class Transport:
    """Hands emails to one service, an attempt at a time."""

    supports = Supports()
    retry: Retry | None = None
    """Its own policy, in place of the RETRY setting."""

    def prepare(self, envelope: Envelope) -> None:
        """Work that needs no socket. May raise `UnsupportedMessage`."""

    def begin(self, envelope: Envelope) -> Attempt | Outcome:
        """Do all that cannot deliver the email. An outcome means that it has not left."""
        raise NotImplementedError

    def head_start(self, envelope: Envelope, behind: Attempt | None = None) -> HeadStart | None:
        """Set out without waiting: now, or with the last byte of the attempt it is `behind`."""
        return None

    def transmit(self, envelope: Envelope) -> Outcome:
        """A whole attempt, for a caller with nothing to record on the way."""
        begun = self.begin(envelope)
        return begun if isinstance(begun, Outcome) else begun.finish()

    def close(self) -> None:
        """The run is over."""


class TransportBackend(Transport, BaseEmailBackend):
    """A transport that is also a Django backend of its own, with retries but no store."""

    wrapped = False
    """It is a service that is called like any other backend."""

    def __init__(self, *, fail_silently: bool = False, retry: Any = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.fail_silently = fail_silently
        try:
            self.retry = None if retry is None else parse_retry(retry)
        except ValueError as error:
            raise ConfigurationError(f"The option 'retry' has a wrong value. {error}") from None

    @sensitive_variables()
    def send_messages(self, email_messages: Iterable[EmailMessage]) -> int:
        errors: list[Exception] = []
        envelopes = []
        for message in email_messages or ():
            if message.recipients():
                try:
                    envelopes.append(self._envelope(message))
                except ValueError as error:
                    errors.append(error)
        failures = list(self.send_envelopes(envelopes))
        raise_first([*errors, *failures], fail_silently=self.fail_silently)
        return len(envelopes) - len(failures)

    def _envelope(self, message: EmailMessage) -> Envelope:
        content = capture(message)
        key = fitted(explicit_key(message) or str(uuid4()))
        envelope = redirected(Envelope(content, key, content.mailboxes()))
        envelope.validate()
        self.prepare(envelope)
        return envelope

    def send_envelopes(self, envelopes: Sequence[Envelope]) -> Iterable[DeliveryError]:
        """Send each with retries, and yield an error for each that was not accepted."""
        for envelope in envelopes:
            retries = self.retries_for(envelope)
            while (delay := retries.record(outcome := self.transmit(envelope))) is not None:
                log_refusals(envelope.content.message_id, outcome)
                time.sleep(delay)
            log_refusals(envelope.content.message_id, outcome)
            if retries.in_doubt or not retries.accepted:
                yield outcome.as_error(in_doubt=retries.in_doubt)
            elif missed := [one for one in envelope.recipients if one not in outcome.refused]:
                email = envelope.content.message_id
                logger.warning("Email %s was not sent to %s: %s", email, missed, outcome.detail)

    def retries_for(self, envelope: Envelope) -> Retries:
        return Retries(
            envelope, self.retry or config().retry, takes_keys=bool(self.supports.keys_for)
        )


def log_refusals(email: object, outcome: Outcome) -> None:
    for mailbox, (code, reply) in outcome.refused.items():
        logger.warning("Email %s was refused for %s: %s %s", email, mailbox, code, reply)
