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
from django_idemmail.transports.outcome import Outcome
from django_idemmail.transports.parcel import Parcel
from django_idemmail.transports.retry import Attempts

logger = logging.getLogger("django_idemmail")


class Carrier:
    """What delivery needs of a service."""

    takes_keys = False
    """A repeat under the same key cannot duplicate."""
    retry: Retry | None = None
    """Its own policy, in place of the RETRY setting."""

    def prepare(self, parcel: Parcel) -> None:
        """Work that needs no socket. May raise `UnsupportedMessage`."""

    def transmit(self, parcel: Parcel) -> Outcome:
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
        parcels = []
        for message in email_messages or ():
            if message.recipients():
                try:
                    parcels.append(self._parcel(message))
                except ValueError as error:
                    errors.append(error)
        failures = list(self.send_parcels(parcels))
        raise_first([*errors, *failures], fail_silently=self.fail_silently)
        return len(parcels) - len(failures)

    def _parcel(self, message: EmailMessage) -> Parcel:
        snapshot = capture(message)
        parcel = Parcel(snapshot, explicit_key(message) or str(uuid4()), snapshot.mailboxes())
        parcel.validate()
        self.prepare(parcel)
        return parcel

    def send_parcels(self, parcels: Sequence[Parcel]) -> Iterable[DeliveryError]:
        """Send each with retries, and yield an error for each that was not accepted."""
        for parcel in parcels:
            attempts = self.attempts_for(parcel)
            while (delay := attempts.record(outcome := self.transmit(parcel))) is not None:
                log_refusals(parcel.snapshot.message_id, outcome)
                time.sleep(delay)
            log_refusals(parcel.snapshot.message_id, outcome)
            if attempts.in_doubt or not attempts.accepted:
                yield outcome.as_error(in_doubt=attempts.in_doubt)

    def attempts_for(self, parcel: Parcel) -> Attempts:
        return Attempts(parcel, self.retry or config().retry, takes_keys=self.takes_keys)


def log_refusals(email: object, outcome: Outcome) -> None:
    for mailbox, (code, reply) in outcome.refused.items():
        logger.warning("Email %s was refused for %s: %s %s", email, mailbox, code, reply)
