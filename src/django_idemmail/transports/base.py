import logging
import time
from collections.abc import Iterable, Sequence
from typing import Any
from uuid import uuid4

from django.core.mail import EmailMessage
from django.core.mail.backends.base import BaseEmailBackend
from django.views.decorators.debug import sensitive_variables

from django_idemmail.conf import Retry, config, parse_retry
from django_idemmail.exceptions import ConfigurationError, DeliveryError, raise_first
from django_idemmail.keys.explicit import explicit_key
from django_idemmail.message.capture import capture
from django_idemmail.transports.envelope import Envelope
from django_idemmail.transports.outcome import Outcome
from django_idemmail.transports.retry import Attempts

logger = logging.getLogger("django_idemmail")


class Carrier:
    """What delivery needs of a service."""

    takes_keys = False
    """A repeat under the same key cannot duplicate."""
    retry: Retry | None = None
    """Its own policy, in place of the RETRY setting."""

    def prepare(self, envelope: Envelope) -> None:
        """Work that needs no socket. May raise `UnsupportedMessage`."""

    def transmit(self, envelope: Envelope) -> Outcome:
        """Make one attempt. A `Transport` is called from several threads at once."""
        raise NotImplementedError

    def close(self) -> None:
        """The run is over."""


class Transport(Carrier, BaseEmailBackend):
    """A carrier that is also a Django backend of its own, with retries but no store."""

    carries_mime = False
    """It sends the message's own MIME, so a signature survives."""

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
        snapshot = capture(message)
        envelope = Envelope(snapshot, explicit_key(message) or str(uuid4()), snapshot.mailboxes())
        envelope.validate()
        self.prepare(envelope)
        return envelope

    def send_envelopes(self, envelopes: Sequence[Envelope]) -> Iterable[DeliveryError]:
        """Send each with retries, and yield an error for each that was not accepted."""
        for envelope in envelopes:
            attempts = self.attempts_for(envelope)
            while (delay := attempts.record(outcome := self.transmit(envelope))) is not None:
                log_refusals(envelope.content.message_id, outcome)
                time.sleep(delay)
            log_refusals(envelope.content.message_id, outcome)
            if attempts.in_doubt or not attempts.accepted:
                yield outcome.as_error(in_doubt=attempts.in_doubt)

    def attempts_for(self, envelope: Envelope) -> Attempts:
        return Attempts(envelope, self.retry or config().retry, takes_keys=self.takes_keys)


def log_refusals(email: object, outcome: Outcome) -> None:
    for mailbox, (code, reply) in outcome.refused.items():
        logger.warning("Email %s was refused for %s: %s %s", email, mailbox, code, reply)
