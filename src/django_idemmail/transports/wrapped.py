import logging
import sys
from typing import Any

from django.core.mail.backends.base import BaseEmailBackend

from django_idemmail.exceptions import UnsupportedMessage
from django_idemmail.message.rebuild import RebuiltMessage
from django_idemmail.transports.base import Carrier
from django_idemmail.transports.envelope import Envelope
from django_idemmail.transports.errors import connection_verdict, sending_verdict
from django_idemmail.transports.outcome import Outcome, Verdict

logger = logging.getLogger("django_idemmail")

_ANYMAIL_REFUSED = frozenset({"invalid", "rejected", "failed"})


def carries_mime(backend_class: type) -> bool:
    """Django's own backends send what `message()` returns. Others may go by the fields."""
    return getattr(backend_class, "carries_mime", False) or any(
        cls is not BaseEmailBackend and cls.__module__.startswith("django.core.mail.backends.")
        for cls in backend_class.__mro__
    )


class WrappedBackend(Carrier):
    """Any Django backend as a service. It serves one run, on the calling thread."""

    def __init__(self, backend: BaseEmailBackend) -> None:
        self.backend = backend
        self._open = False

    def prepare(self, envelope: Envelope) -> None:
        snapshot = envelope.content
        if snapshot.sealed and snapshot.origin is None and not carries_mime(type(self.backend)):
            raise UnsupportedMessage("This service cannot send a message that built its own MIME.")

    def transmit(self, envelope: Envelope) -> Outcome:
        snapshot = envelope.content
        by_fields = snapshot.origin is not None and not carries_mime(type(self.backend))
        message: Any = snapshot.origin if by_fields else RebuiltMessage(snapshot)
        if not self._open:
            try:
                self.backend.open()
            except Exception as error:
                self._close_backend()
                return Outcome(connection_verdict(error), error)
            self._open = True
        already_handled = sys.exception()
        try:
            count = self.backend.send_messages([message])
        except Exception as error:
            self.close()  # Its connection may be broken.
            if (accepted := _anymail_acceptance(message, envelope)) is not None:
                logger.warning("%s raised after sending: %s", type(self.backend), type(error))
                return accepted
            return Outcome(sending_verdict(error, since=already_handled), error)
        accepted = _anymail_acceptance(message, envelope)
        if count == 0:  # Such as a veto by Anymail's pre_send, which no backup may overrule.
            return Outcome(Verdict.BLOCKED, reply="The backend declined to send the message.")
        return accepted or Outcome(Verdict.ACCEPTED)

    def close(self) -> None:
        if self._open:
            self._close_backend()

    def _close_backend(self) -> None:
        self._open = False
        try:
            self.backend.close()
        except Exception as error:
            logger.warning("%s could not be closed: %s", type(self.backend), type(error))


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
