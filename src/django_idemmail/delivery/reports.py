"""Tell logs and signal receivers what became of an email."""

import logging
from typing import Any

from django.db import Error
from django.dispatch import Signal

from django_idemmail import signals
from django_idemmail.database.connection import savepoints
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
    if not signal.has_listeners(Email):
        return
    with savepoints() as undo:
        answers = [answer for _, answer in signal.send_robust(Email, **named)]
        if any(isinstance(answer, Error) for answer in answers):
            undo()
    for answer in answers:
        if isinstance(answer, Exception) and is_interruption(answer):
            raise answer
