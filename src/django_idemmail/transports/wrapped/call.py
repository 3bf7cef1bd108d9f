"""One call of a backend's `send_messages()`."""

import logging
import smtplib
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any

from django_idemmail.exceptions import is_interruption
from django_idemmail.message.addresses import distinct
from django_idemmail.transports.attempt import Attempt, Envelope, Fault, Outcome, Verdict
from django_idemmail.transports.errors import sending_outcome
from django_idemmail.transports.replies import SMTPReply, smtp_acceptance

logger = logging.getLogger("django_idemmail")


class Call(Attempt):
    """Nothing can pause `send_messages()`, so all of it is past the point of no return."""

    def __init__(
        self, backend: Any, message: Any, envelope: Envelope, close: Callable[[], None]
    ) -> None:
        self.backend, self.message, self.envelope = backend, message, envelope
        self._close = close
        self.already_handled: BaseException | None = None

    def finish(self, patience: float | None = None) -> Outcome:
        self.already_handled = sys.exception()
        try:
            with self.watching():
                count = self.backend.send_messages([self.message])
        except Exception as error:
            if is_interruption(error):
                self._close()
                raise
            outcome = self.after_error(error)
            if outcome.verdict is Verdict.ACCEPTED:
                logger.warning("%s raised after sending: %s", type(self.backend), type(error))
            with suppress(Exception):  # Not even a time limit may turn a clear answer into doubt.
                self._close()  # Its connection may be broken.
            return outcome
        return self.after_return(count)

    def watching(self) -> AbstractContextManager[None]:
        """Note what the backend does not tell its caller."""
        return nullcontext()

    def after_error(self, error: Exception) -> Outcome:
        outcome = sending_outcome(error, since=self.already_handled)
        if outcome.fault is Fault.RECIPIENT_LIMIT:  # There is no way to ask it for fewer.
            return Outcome.of(Fault.MESSAGE, error, reply=outcome.reply)
        return outcome

    def after_return(self, count: int | None) -> Outcome:
        if count == 0:  # Such as a veto by Anymail's pre_send, which no backup may overrule.
            return Outcome(Verdict.BLOCKED, reply="The backend declined to send the message.")
        return Outcome(Verdict.ACCEPTED)


class SMTPCall(Call):
    """Django's SMTP backend throws away the refusals of some recipients, if it has others."""

    @contextmanager
    def watching(self) -> Iterator[None]:
        self._line = self.backend.connection = _Line(self.backend.connection, self.envelope)
        try:
            yield
        finally:
            if self.backend.connection is self._line:
                self.backend.connection = self._line.smtp

    def after_error(self, error: Exception) -> Outcome:
        if self._line.acceptance and not isinstance(error, OSError):
            return self._line.acceptance
        if not self._line.used and not isinstance(error, OSError):
            return Outcome(Verdict.BLOCKED, error)  # A backup would skip what failed here.
        if self._line.acceptance:  # It made several emails of this one, and some have gone.
            return Outcome.of(Fault.UNKNOWN, error)
        return self.envelope.after_refusal(sending_outcome(error, since=self.already_handled))

    def after_return(self, count: int | None) -> Outcome:
        return self._line.acceptance or super().after_return(count)


class _Line:
    """Stands in for a backend's connection during one call."""

    def __init__(self, smtp: smtplib.SMTP, envelope: Envelope) -> None:
        self.smtp, self._envelope = smtp, envelope
        self.used = False
        self.acceptance: Outcome | None = None

    def __getattr__(self, name: str) -> Any:
        self.used = True
        return getattr(self.smtp, name)

    def sendmail(
        self, from_addr: str, to_addrs: Any, *args: Any, **kwargs: Any
    ) -> dict[str, SMTPReply]:
        self.used = True
        given = [to_addrs] if isinstance(to_addrs, str) else to_addrs
        # Django 5.2 passes names too.
        mailboxes = distinct(smtplib.quoteaddr(one)[1:-1] for one in given)
        if self._envelope.is_partial:
            mailboxes = [one for one in self._envelope.recipients if one in mailboxes]
        asked, unasked = self._envelope.portion(mailboxes)
        refused = self.smtp.sendmail(from_addr, asked, *args, **kwargs)
        self.acceptance = smtp_acceptance(refused, unasked)
        return refused
