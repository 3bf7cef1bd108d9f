"""Mail about errors must leave when everything else is broken, and must not set off more."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import FrameType

from django.core.mail import EmailMessage
from django.utils.log import AdminEmailHandler

from django_idemmail.accept.outgoing import Outgoing
from django_idemmail.database import Database
from django_idemmail.delivery import reports
from django_idemmail.delivery.job import Job
from django_idemmail.delivery.outages import Outages
from django_idemmail.delivery.runner import Runner
from django_idemmail.delivery.services import Route
from django_idemmail.exceptions import RecipientBlocked
from django_idemmail.message.capture import capture
from django_idemmail.models import Status
from django_idemmail.transports.attempt import Outcome

logger = logging.getLogger("django_idemmail")

sending_error_mail: ContextVar[bool] = ContextVar("idemmail_error_mail", default=False)


def called_by_error_handler() -> bool:
    # The handler's message has no mark of its own.
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_code is not AdminEmailHandler.emit.__code__:
        frame = frame.f_back
    return frame is not None


def send(message: EmailMessage, route: Route, given_up: dict[str, Outcome]) -> bool:
    """One attempt on each service, with no store. A failure is logged, never raised."""
    if sending_error_mail.get():
        _log_to_stderr("An email that was set off by sending an error email was not sent.")
        return False
    with _guard():
        outgoing = Outgoing(capture(message, all_attributes=route.reads_any_attribute), route)
        try:
            outgoing.validate(rate_limited=False)
        except RecipientBlocked as error:
            logger.warning("%s", error)
            return False
        outgoing.start()
        job = Job(outgoing.email, outgoing.envelope, route)
        job.stored, job.in_history, job.is_error_mail = False, False, True
        outages = Outages(None, attended=True, given_up=given_up)
        with Runner(Database(), outages, parallel=False) as runner:
            runner.start(job)
            runner.finish()
        message.idemmail_status = reports.result_of(job.email, recorded=False)  # type: ignore[attr-defined]
        vars(message).update(job.envelope.reported)
        if job.email.status != Status.SENT:
            logger.error("An error email is %s. %s", job.email.status, job.outcome.detail)
        return job.email.status == Status.SENT


@contextmanager
def _guard() -> Iterator[None]:
    token = sending_error_mail.set(True)
    try:
        yield
    finally:
        sending_error_mail.reset(token)


def _log_to_stderr(text: str) -> None:
    """Past the configured handlers, any of which may send mail."""
    if logging.lastResort:
        logging.lastResort.handle(logging.makeLogRecord({"msg": text, "levelno": logging.ERROR}))
