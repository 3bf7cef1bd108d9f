"""Tell logs and signal receivers what became of an email."""

import logging
from typing import Any

from django.dispatch import Signal

from django_idemmail import private, signals
from django_idemmail.database.transactions import savepoints
from django_idemmail.exceptions import is_interruption
from django_idemmail.models import Email, Status
from django_idemmail.signals import SendResult

logger = logging.getLogger("django_idemmail")

_SIGNALS = {
    Status.SENT.value: signals.email_sent,
    Status.FAILED.value: signals.email_failed,
    Status.UNKNOWN.value: signals.email_unknown,
}


def result_of(email: Email, *, recorded: bool = True) -> SendResult:
    return SendResult(email.pk if recorded else None, email.key, str(email.status))


def announce(email: Email, detail: str, *, recorded: bool = True, news: bool = True) -> None:
    """`news` is False for a status that was announced before."""
    status = str(email.status)
    if status == Status.UNKNOWN:
        logger.error("Email %s may or may not have been sent. %s", email.pk, detail)
    elif status == Status.FAILED:
        logger.error("Email %s was not sent. %s", email.pk, detail)
    elif status != Status.SENT:
        # An error only once: with AdminEmailHandler, each is an email of its own.
        level = logging.ERROR if news else logging.INFO
        logger.log(level, "Email %s is %s; deliver_emails takes over. %s", email.pk, status, detail)
    if (news or status != Status.SENT) and (signal := _SIGNALS.get(status)):
        tell(signal, result=result_of(email, recorded=recorded))


def tell(signal: Signal, **named: Any) -> None:
    """No receiver's error comes back, or breaks a transaction of the caller's."""
    for receiver in private.receivers(signal, Email):
        with savepoints():
            try:
                receiver(signal=signal, sender=Email, **named)
            except Exception as error:
                if is_interruption(error):
                    raise
                # Where `send_robust()` logs it, so that it reaches ADMINS by default.
                logging.getLogger("django.dispatch").exception("The receiver %r failed.", receiver)
