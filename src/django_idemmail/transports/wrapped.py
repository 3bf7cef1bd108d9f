import logging
import sys
from dataclasses import dataclass
from typing import Any

from django.core.mail.backends.base import BaseEmailBackend

from django_idemmail.exceptions import UnsupportedMessage, is_interruption
from django_idemmail.message.render import RebuiltMessage
from django_idemmail.transports.attempt import Attempt, Envelope, Outcome, Verdict
from django_idemmail.transports.base import Supports, Transport
from django_idemmail.transports.errors import connection_outcome, sending_verdict, timed_out

logger = logging.getLogger("django_idemmail")

_ANYMAIL_REFUSED = frozenset({"invalid", "rejected", "failed"})


def supports_of(backend_class: type) -> Supports:
    if issubclass(backend_class, Transport):
        return backend_class.supports
    # Django's own backends send what `message()` returns. Others may go by the fields.
    mime = any(
        cls is not BaseEmailBackend and cls.__module__.startswith("django.core.mail.backends.")
        for cls in backend_class.__mro__
    )
    return Supports(mime=mime, any_attribute=True)


class WrappedBackend(Transport):
    """Any Django backend as a service. It serves one run, on the calling thread."""

    def __init__(self, backend: BaseEmailBackend) -> None:
        self.backend = backend
        self.supports = supports_of(type(backend))
        self._open = False

    def prepare(self, envelope: Envelope) -> None:
        content = envelope.content
        if content.sealed and content.origin is None and not self.supports.mime:
            raise UnsupportedMessage("This service cannot send a message that built its own MIME.")

    def begin(self, envelope: Envelope) -> Attempt | Outcome:
        content = envelope.content
        by_fields = content.origin is not None and not self.supports.mime
        message = content.origin if by_fields else RebuiltMessage(content)
        if not self._open:
            self._open = True
            try:
                self.backend.open()
            except Exception as error:
                self.close()
                if is_interruption(error):
                    raise
                return connection_outcome(error)
        return _Call(self, message, envelope)

    def close(self) -> None:
        if not self._open:
            return
        self._open = False
        try:
            self.backend.close()
        except Exception as error:
            logger.warning("%s could not be closed: %s", type(self.backend), type(error))


@dataclass(repr=False)
class _Call(Attempt):
    """Nobody can see into `send_messages()`, so all of it is past the point of no return."""

    transport: WrappedBackend
    message: Any
    envelope: Envelope

    def finish(self, patience: float | None = None) -> Outcome:
        backend, already_handled = self.transport.backend, sys.exception()
        try:
            count = backend.send_messages([self.message])
        except Exception as error:
            self.transport.close()  # Its connection may be broken.
            if is_interruption(error):
                raise
            if (accepted := _anymail_acceptance(self.message, self.envelope)) is not None:
                logger.warning("%s raised after sending: %s", type(backend), type(error))
                return accepted
            verdict = sending_verdict(error, since=already_handled)
            return Outcome(verdict, error, timed_out=timed_out(error))
        accepted = _anymail_acceptance(self.message, self.envelope)
        if count == 0:  # Such as a veto by Anymail's pre_send, which no backup may overrule.
            return Outcome(Verdict.BLOCKED, reply="The backend declined to send the message.")
        return accepted or Outcome(Verdict.ACCEPTED)


def _anymail_acceptance(message: Any, envelope: Envelope) -> Outcome | None:
    if (status := getattr(message, "anymail_status", None)) is None:
        return None
    envelope.reported["anymail_status"] = status
    refused = {
        mailbox: (550, recipient.status)
        for mailbox, recipient in status.recipients.items()
        if recipient.status in _ANYMAIL_REFUSED
    }
    if len(refused) == len(status.recipients):
        return None
    ids = status.message_id if isinstance(status.message_id, set) else [status.message_id]
    provider_id = " ".join(sorted(str(one) for one in ids if one is not None))
    return Outcome(Verdict.ACCEPTED, refused=refused, provider_id=provider_id)
